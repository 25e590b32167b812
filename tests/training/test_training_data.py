import numpy as np
import pytest
from support import run_command

from dmp_saliency import InputError
from dmp_saliency.io.images import read_color, read_depth, read_grey, write_image
from dmp_saliency.synthesis.rng import Rng
from dmp_training import cli
from dmp_training.config.recipe import Augmentation, Optimiser, Recipe, Source
from dmp_training.data.augment import (
    MAX_INSTANCE_COUNT,
    make_evaluation_sample,
    make_training_sample,
)
from dmp_training.data.batches import BatchSampler
from dmp_training.data.sources import list_examples


def test_8_bit_depth_of_either_polarity_is_read_alike(frame_directory):
    ramp = np.tile(np.linspace(0, 255, 640).astype(np.uint8), (480, 1))
    depths = []
    for polarity, stored in ("dark", ramp), ("bright", 255 - ramp):
        write_image(frame_directory / "depth/f0.png", stored)
        example = list_examples(Source(path=frame_directory, near=polarity), frame_directory)[0]
        depths.append(example.read_images().depth)
    assert np.array_equal(*depths)
    assert 0 < depths[0][0, 0] < depths[0][0, -1]


def test_split_list_must_name_existing_frames(frame_directory):
    (frame_directory / "list.txt").write_text("f0\nf7\n")
    with pytest.raises(InputError, match="no labelled frame: f7"):
        list_examples(Source(path=frame_directory, split="list.txt"), frame_directory)


def test_augmentation_transforms_color_depth_and_labels_together(frame_directory):
    mask = read_grey(frame_directory / "GT/f1.png") > 0
    write_image(frame_directory / "RGB/f1.png", np.dstack([mask * np.uint8(255)] * 3))
    write_image(frame_directory / "depth/f1.png", np.where(mask, 500, 900).astype(np.uint16))
    write_image(frame_directory / "instances/f1.png", mask * np.uint16(700))
    write_image(frame_directory / "never/f1.png", ~mask)
    example = list_examples(Source(path=frame_directory), frame_directory)[1]
    settings = Augmentation(drop_depth=0, quarter_turns=0.5)
    for seed in range(8):
        sample = make_training_sample(example, (256, 192), settings, Rng(seed))
        green = sample.color[1]
        for actual in (
            green > green.max() / 2,
            sample.depth < 0.7,
            sample.instances == 1,
            ~sample.distractor,
        ):
            assert np.mean(actual != (sample.coverage > 127)) < 0.005


def test_only_the_largest_instances_keep_an_id(frame_directory):
    instances = np.zeros((480, 640), np.uint16)
    for index in range(MAX_INSTANCE_COUNT + 5):
        instances[: 10 + index, 10 * index : 10 * index + 5] = 1000 + index
    write_image(frame_directory / "instances/f0.png", instances)
    sample = make_evaluation_sample(
        list_examples(Source(path=frame_directory), frame_directory)[0], (640, 480)
    )
    ids = sample.instances[0, 0, ::10][: MAX_INSTANCE_COUNT + 5]
    assert ids.tolist() == [0] * 5 + list(range(MAX_INSTANCE_COUNT, 0, -1))


def test_processes_partition_each_epoch(frame_directory):
    source = Source(path=frame_directory, repeat=4)
    recipe = Recipe(train={"a": source}, optimiser=Optimiser(batch_size=3))
    sources = [list_examples(source, frame_directory)]
    partitions = [list(BatchSampler(sources, recipe, rank, 2)) for rank in (0, 1)]
    assert [[spec.batch_index for spec in specs] for specs in partitions] == [[0, 2], [1, 3]]
    indices = [index for specs in partitions for spec in specs for _, index in spec.example_indices]
    assert sorted(indices) == [0] * 4 + [1] * 4 + [2] * 4


def test_orient_writes_eight_distinct_lossless_copies(frame_directory, tmp_path):
    for name in "f1", "f2":
        (frame_directory / f"GT/{name}.png").unlink()
    output_directory = tmp_path / "oriented"
    assert not run_command("orient", frame_directory, "--out", output_directory, main=cli.main)
    assert len({path.read_bytes() for path in (output_directory / "RGB").iterdir()}) == 8
    for subdirectory, read_image in ("RGB", read_color), ("depth", read_depth), ("GT", read_grey):
        transposed = read_image(output_directory / subdirectory / "r090m_f0.png")
        original = read_image(frame_directory / subdirectory / "f0.png")
        assert np.array_equal(transposed, original.swapaxes(0, 1))
    assert "not empty" in run_command(
        "orient", frame_directory, "--out", output_directory, main=cli.main
    )
