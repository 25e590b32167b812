"""Runs a recipe's stages into a run directory, or resumes the run that is there."""

import copy
import logging
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import cv2
import lightning
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from dmp_saliency.errors import InputError
from dmp_saliency.io.labels import count_pseudo_labels
from dmp_training.config.recipe import Recipe
from dmp_training.data.batches import BatchSampler, EvaluationSamples, TrainingBatches
from dmp_training.data.sources import Example, check_readable, compute_fingerprint, list_examples
from dmp_training.engine.averaging import WeightAveraging
from dmp_training.engine.finalise import finalise_run
from dmp_training.engine.module import SaliencyModule
from dmp_training.engine.objective import Objective
from dmp_training.engine.precision import choose_precision, keep_depthwise_in_fp32
from dmp_training.engine.schedule import TIMED_OUT_KEY, RunProgress
from dmp_training.engine.teacher import Teacher
from dmp_training.engine.token_cache import TokenCache
from dmp_training.engine.weights import (
    DATA_KEY,
    FINAL_CHECKPOINT,
    LAST_CHECKPOINT,
    History,
    create_initial_network,
    load_checkpoint,
    load_network,
    parse_history_entry,
)
from dmp_training.model import DMPNet

TOKEN_DIRECTORY = ".tokens"
VALIDATION_BATCH_SIZE = 4
logger = logging.getLogger(__name__)


def fit_stages(
    stages: list[Recipe], data_directory: Path, run_directory: Path, worker_count: int = 0
) -> bool:
    """Train each stage from the previous one: the last into `run_directory`, others inside it.

    Returns False if all were complete already. Raises InputError for bad data or if the directory
    holds a run of another recipe or of other frames, and ModelError if training diverges.
    """
    _warn_about_pseudo_labels(stages, data_directory)
    _check_test_sets_disjoint(stages, data_directory)
    directories = [run_directory / f"stage{number}" for number in range(1, len(stages))]
    if (run_directory / LAST_CHECKPOINT).exists() and not all(
        (directory / LAST_CHECKPOINT).exists() for directory in directories
    ):
        raise InputError(
            f"{run_directory} holds a run that has fewer stages than {len(stages)}: "
            "choose another --out"
        )
    has_trained, previous_checkpoint = False, None
    for stage, directory in zip(stages, [*directories, run_directory], strict=True):
        has_trained |= fit_stage(
            stage, data_directory, directory, worker_count, previous_checkpoint
        )
        has_final = (directory / FINAL_CHECKPOINT).exists()
        previous_checkpoint = directory / (FINAL_CHECKPOINT if has_final else LAST_CHECKPOINT)
    return has_trained


def fit_stage(
    recipe: Recipe,
    data_directory: Path,
    run_directory: Path,
    worker_count: int = 0,
    previous_checkpoint: Path | None = None,
) -> bool:
    """Train one stage, and return whether any training was left to do.

    It writes last.ckpt, best.ckpt if the recipe has validation data, and final.ckpt if the recipe
    averages weights or calibrates thresholds.
    """
    cv2.setNumThreads(0)
    # Lightning's advice on workers and logging does not apply, nor do its own deprecations.
    warnings.filterwarnings("ignore", module="lightning")
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    lightning.seed_everything(recipe.seed, verbose=False)
    training = [list_examples(source, data_directory) for source in recipe.training_sources]
    validation = [list_examples(source, data_directory) for source in recipe.validation.values()]
    if not training:
        raise InputError("the recipe has no training source with a repeat above 0")
    examples = [example for source in training + validation for example in source]

    last_checkpoint = run_directory / LAST_CHECKPOINT
    is_resumed = last_checkpoint.exists()
    if is_resumed:
        network, history = load_network(last_checkpoint)
    else:
        network, history = create_initial_network(recipe, data_directory, previous_checkpoint)
    earlier_history = history[:-1] if is_resumed else history
    recipe = _inherit_settings(recipe, network, earlier_history)
    record = {**recipe.model_dump(mode="json"), DATA_KEY: compute_fingerprint(examples)}
    if is_resumed:
        _check_same_run(record, history[-1], run_directory)
    else:
        check_readable(examples)
        history = [*history, record]

    initial_network = None
    if recipe.averaging.initial_weight or any(source.replay for source in recipe.training_sources):
        if not earlier_history:
            raise InputError(
                "replay and averaging.initial_weight need trained weights, "
                f"not start_from={recipe.start_from}"
            )
        initial_network = (
            create_initial_network(recipe, data_directory, previous_checkpoint)[0]
            if is_resumed
            else copy.deepcopy(network)
        ).eval()

    needs_training = not (is_resumed and _is_complete(last_checkpoint, recipe))
    if needs_training:
        objective = _create_objective(
            network, initial_network, recipe, data_directory, run_directory
        )
        module = SaliencyModule(
            network, recipe, history, objective, RunProgress(recipe.max_minutes)
        )
        _train_module(module, training, validation, run_directory, worker_count)
        shutil.rmtree(run_directory / TOKEN_DIRECTORY, ignore_errors=True)
    validation_examples = [example for source in validation for example in source]
    finalise_run(recipe, run_directory, initial_network, validation_examples, examples[0])
    return needs_training


def _warn_about_pseudo_labels(stages: list[Recipe], data_directory: Path) -> None:
    for source in {source for stage in stages for source in stage.training_sources}:
        examples = list_examples(source, data_directory)
        labels = [example.files.labels for example in examples if example.files.labels]
        if count := count_pseudo_labels(data_directory / source.path, labels):
            logger.warning("%s has %d uncorrected model-labelled drafts", source.path, count)


def _check_test_sets_disjoint(stages: list[Recipe], data_directory: Path) -> None:
    """Compare by pixels, since a copy of a frame is the same frame."""
    test_sources = {source for stage in stages for source in stage.test.values()}
    if not test_sources:
        return
    training_sources = {source for stage in stages for source in stage.training_sources}
    training_paths, test_paths = (
        check_readable(
            [example for source in sources for example in list_examples(source, data_directory)]
        )
        for sources in (training_sources, test_sources)
    )
    if shared_digests := training_paths.keys() & test_paths.keys():
        digest = min(shared_digests, key=training_paths.__getitem__)
        raise InputError(
            f"{len(shared_digests)} frames are in both train and test, "
            f"such as {training_paths[digest]} and {test_paths[digest]}"
        )


def _inherit_settings(recipe: Recipe, network: DMPNet, earlier_history: History) -> Recipe:
    """Take the network and the thresholds from the initial weights, unless the recipe sets them."""
    inherited: dict[str, Any] = {}
    if earlier_history:
        earlier_export = parse_history_entry(earlier_history[-1]).export
        inherited = earlier_export.model_dump(exclude={"sizes", "terms"})
    if network.config.has_vit:
        # A smaller input would make it no faster than the mobile network, only less accurate.
        inherited["sizes"] = {"default": recipe.export.sizes["default"]}
    explicit = {key: getattr(recipe.export, key) for key in recipe.export.model_fields_set}
    export = recipe.export.model_copy(update=inherited | explicit)
    return recipe.model_copy(update={"network": network.config, "export": export})


def _check_same_run(record: dict[str, Any], stored: dict[str, Any], run_directory: Path) -> None:
    # Parsing adds the keys that older runs lack. Those of 0.1.0 have no fingerprint either.
    stored_recipe = parse_history_entry(stored).model_dump(mode="json")
    differences = [key for key, value in stored_recipe.items() if record[key] != value]
    if stored.get(DATA_KEY, record[DATA_KEY]) != record[DATA_KEY]:
        differences.append("its frames or labels")
    if differences:
        raise InputError(
            f"{run_directory} holds a run that differs in {', '.join(differences)}: "
            "choose another --out"
        )


def _is_complete(last_checkpoint: Path, recipe: Recipe) -> bool:
    checkpoint = load_checkpoint(last_checkpoint)
    return bool(checkpoint["epoch"] + 1 == recipe.epochs or checkpoint.get(TIMED_OUT_KEY))


def _create_objective(
    network: DMPNet,
    initial_network: DMPNet | None,
    recipe: Recipe,
    data_directory: Path,
    run_directory: Path,
) -> Objective:
    teacher = Teacher(load_network(str(recipe.teacher))[0]) if recipe.has_teacher else None
    token_cache = None
    if recipe.has_frozen_vit and all(source.views for source in recipe.training_sources):
        directory = run_directory / TOKEN_DIRECTORY
        if recipe.token_cache:
            directory = data_directory / recipe.token_cache
        token_cache = TokenCache(teacher.network if teacher else network, directory)
    return Objective(network, recipe, token_cache, teacher, initial_network)


def _train_module(
    module: SaliencyModule,
    training: list[list[Example]],
    validation: list[list[Example]],
    run_directory: Path,
    worker_count: int,
) -> None:
    network, recipe, has_gpu = module.network, module.recipe, torch.cuda.is_available()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.set_wrong_plane_probability(recipe.augmentation.wrong_plane)
    if recipe.trains_vit:
        network.vit.unfreeze_layers()
    if not has_gpu:
        keep_depthwise_in_fp32(network)

    trainer = _create_trainer(recipe, run_directory, module.progress)
    loader_options: dict[str, Any] = {
        "num_workers": worker_count,
        "persistent_workers": worker_count > 0,
        "pin_memory": has_gpu,
    }
    sampler = BatchSampler(training, recipe, trainer.global_rank, trainer.world_size)
    size = recipe.export.sizes["default"]
    last_checkpoint = run_directory / LAST_CHECKPOINT
    trainer.fit(
        module,
        DataLoader(TrainingBatches(training, recipe), None, sampler=sampler, **loader_options),
        [
            DataLoader(EvaluationSamples(examples, size), VALIDATION_BATCH_SIZE, **loader_options)
            for examples in validation
        ],
        ckpt_path=last_checkpoint if last_checkpoint.exists() else None,
        weights_only=True,
    )


def _create_trainer(
    recipe: Recipe, run_directory: Path, progress: RunProgress
) -> lightning.Trainer:
    callbacks: list[Callback] = [TQDMProgressBar(refresh_rate=10), progress]
    if recipe.averaging.last_fraction:
        callbacks.append(WeightAveraging(recipe.averaging.last_fraction, progress))
    # Best before last: after a kill between the two, the epoch is repeated and nothing is lost.
    monitors = {"best": "iou", "last": None} if recipe.validation else {"last": None}
    callbacks += [
        ModelCheckpoint(run_directory, name, monitor, mode="max", enable_version_counter=False)
        for name, monitor in monitors.items()
    ]
    # torchrun sets these.
    local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    process_count = int(os.environ.get("WORLD_SIZE", 1))
    return lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=local_process_count,
        num_nodes=process_count // local_process_count,
        strategy="ddp" if process_count > 1 else "auto",
        use_distributed_sampler=False,
        precision=choose_precision(recipe.precision),
        max_epochs=recipe.epochs,
        accumulate_grad_batches=recipe.optimiser.accumulate,
        gradient_clip_val=recipe.optimiser.gradient_clip,
        limit_val_batches=1.0 if recipe.validation else 0,
        num_sanity_val_steps=0,
        log_every_n_steps=10,
        enable_model_summary=False,
        logger=TensorBoardLogger(run_directory, "", "curves", default_hp_metric=False),
        callbacks=callbacks,
    )
