"""Chooses the runtime's thresholds on validation frames."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from dmp_saliency.evaluation.objects import score_objects
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.inference.instances.proposals import ProposalParameters, decode_proposals
from dmp_training.config.recipe import Export
from dmp_training.data.augment import Sample
from dmp_training.model import DMPNet

MASK_CANDIDATES = {
    "threshold": (0.3, 0.4, 0.5, 0.6, 0.7),
    "distractor_threshold": (0.3, 0.5, 0.7, 0.9),
}
INSTANCE_CANDIDATES = {
    "min_instance_quality": (0.05, 0.1, 0.2, 0.3),
    "max_instance_overlap": (0.3, 0.5, 0.7),
}
MIN_GAIN = 0.002
"""The mean score that a candidate must add. Less is noise, which would not carry to real frames."""


class Prediction(NamedTuple):
    """One frame's labels, and the network's outputs by their names in the graph."""

    sample: Sample
    outputs: dict[str, np.ndarray]


def calibrate_thresholds(network: DMPNet, samples: Iterable[Sample], settings: Export) -> Export:
    """Return `settings` with the thresholds that give the best mask IoU, then instance F."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network.eval().to(device)
    predictions = [_predict_sample(network, sample, device) for sample in samples]
    has_head = network.config.proposal_count > 0
    for key, candidates in MASK_CANDIDATES.items():
        if has_head or key == "threshold":
            settings = _search_threshold(settings, key, candidates, predictions, _score_mask)
    with_instances = [entry for entry in predictions if entry.sample.instances.any()]
    if has_head and with_instances:
        for key, candidates in INSTANCE_CANDIDATES.items():
            settings = _search_threshold(settings, key, candidates, with_instances, _score_labels)
    return settings


@torch.no_grad()
def _predict_sample(network: DMPNet, sample: Sample, device: str) -> Prediction:
    color, depth = (torch.tensor(image[None], device=device) for image in sample[:2])
    outputs = network.compute_graph_outputs(color, depth)
    return Prediction(sample, {name: batch[0].cpu().numpy() for name, batch in outputs.items()})


def _search_threshold(
    settings: Export,
    key: str,
    candidates: Sequence[float],
    predictions: Sequence[Prediction],
    score_frame: Callable[[Prediction, Export], float],
) -> Export:
    """Return `settings` with the best candidate for `key`, if that gains at least MIN_GAIN."""
    trials = [settings, *(settings.model_copy(update={key: value}) for value in candidates)]
    scores = [np.mean([score_frame(entry, trial) for entry in predictions]) for trial in trials]
    return trials[int(np.argmax(scores))] if max(scores) >= scores[0] + MIN_GAIN else settings


def _compute_mask(prediction: Prediction, settings: Export) -> np.ndarray:
    size = prediction.sample.depth.shape[:0:-1]
    mask = cv2.resize(prediction.outputs["probability"][0], size) > settings.threshold
    if (distractor := prediction.outputs.get("distractor")) is not None:
        mask &= cv2.resize(distractor[0], size) <= settings.distractor_threshold
    return mask


def _score_mask(prediction: Prediction, settings: Export) -> float:
    is_labelled = prediction.sample.weight[0] > 0
    true_mask = prediction.sample.coverage[0] > 127
    mask = _compute_mask(prediction, settings)
    return compute_overlap(mask & is_labelled, true_mask & is_labelled).iou


def _score_labels(prediction: Prediction, settings: Export) -> float:
    sample, outputs = prediction
    labels, _ = decode_proposals(
        _compute_mask(prediction, settings),
        outputs["instance_masks"],
        outputs["instance_quality"],
        ProposalParameters(settings.min_instance_quality, settings.max_instance_overlap),
    )
    scores = score_objects(labels, sample.instances[0], sample.weight[0] == 0)
    return scores.get("instance_f", 0.0)
