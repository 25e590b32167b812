"""Scores a network on its recipe's test sets by the published protocol, for the paper's table."""

from collections.abc import Iterable

import cv2
import torch

from dmp_saliency.evaluation.sod_metrics import SodMetrics
from dmp_saliency.inference.resizing import resize_color, resize_depth
from dmp_training.config.recipe import Size
from dmp_training.data.sources import Example
from dmp_training.model import DMPNet

COLUMN_TITLES = {"s_measure": "S", "f_max": "max F", "e_max": "max E", "mae": "MAE"}


def score_network(network: DMPNet, examples: Iterable[Example], size: Size) -> dict[str, float]:
    """Return the metrics by name, with the network's input at this width and height."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network, metrics = network.eval().to(device), SodMetrics()
    for example in examples:
        color, depth, true_mask, *_ = example.read_images()
        images = resize_color(color, size).transpose(2, 0, 1), resize_depth(depth, size)[None]
        inputs = (torch.tensor(image[None], device=device) for image in images)
        with torch.no_grad():
            probability = network(*inputs).final[0, 0].sigmoid().cpu().numpy()
        probability = cv2.resize(probability, true_mask.shape[::-1])
        metrics.add_frame(cv2.convertScaleAbs(probability, alpha=255), true_mask)
    return metrics.compute_results()
