"""Chooses the rendered frame whose PyTorch outputs every backend must reproduce."""

import numpy as np
import torch

from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.inference.model_folder import PROBABILITY_OUTPUT, Reference
from dmp_saliency.inference.reference_check import compute_output_error
from dmp_training.export.onnx_graph import OnnxWrapper
from dmp_training.model import DMPNet
from dmp_training.scenes.assets import Assets
from dmp_training.scenes.render import render_scene

CALIBRATION_SEED = 2206
CALIBRATION_FRAME_COUNT = 12
"""More frames give safer int8 ranges and more reference candidates, but a slower export."""
STABLE_FRACTION = 2 / 3
"""The fraction of candidates, least sensitive to rounding first, that may be the reference."""
RESCALING_ERROR_WEIGHT = 10
"""Weight of the error from a changed depth unit, relative to the much larger BF16 error."""

ColorAndDepth = tuple[np.ndarray, np.ndarray]


def render_calibration_frames(size: tuple[int, int]) -> list[ColorAndDepth]:
    """Return uint8 (H, W, 3) colour and float32 (H, W) depth in metres, for a width and height."""
    scenes = (
        render_scene(CALIBRATION_SEED, index, Assets(), size)
        for index in range(CALIBRATION_FRAME_COUNT)
    )
    return [(scene.color, convert_depth_to_metres(scene.depth)) for scene in scenes]


def select_reference(network: DMPNet, frames: list[ColorAndDepth]) -> Reference:
    """Return the most uncertain of the numerically stable frames, which exposes errors best."""
    run_network = OnnxWrapper(network).run_frame

    def measure_rounding_sensitivity(candidate: Reference) -> float:
        """BF16 and the depth unit change only the rounding, which a near-tie amplifies."""
        color, depth, outputs = candidate
        with torch.autocast("cpu", torch.bfloat16):
            bf16_error = compute_output_error(run_network(color, depth), outputs)
        rescaling_error = compute_output_error(run_network(color, depth * np.float32(1.1)), outputs)
        return bf16_error + RESCALING_ERROR_WEIGHT * rescaling_error

    def measure_uncertainty(candidate: Reference) -> float:
        probability = candidate.outputs[PROBABILITY_OUTPUT]
        return float((probability * (1 - probability)).mean())

    candidates = [Reference(color, depth, run_network(color, depth)) for color, depth in frames]
    candidates.sort(key=measure_rounding_sensitivity)
    return max(candidates[: round(len(frames) * STABLE_FRACTION)], key=measure_uncertainty)
