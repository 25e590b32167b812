"""Compares a backend's outputs with the model's reference outputs."""

import numpy as np
from scipy.special import expit

from dmp_saliency.inference.model_folder import (
    DISTRACTOR_OUTPUT,
    EMBEDDING_OUTPUT,
    INSTANCE_MASKS_OUTPUT,
    INSTANCE_QUALITY_OUTPUT,
    PROBABILITY_OUTPUT,
    NetworkOutputs,
)

ERROR_LIMITS = {"fp32": 0.015, "fp16": 0.015, "bf16": 0.1, "int8": 0.5}
"""Maximum RMS error in logits, by precision. FP16 rounding stays well under its limit, whereas
nearest-neighbour sampling in place of bilinear exceeds it. Sigmoid saturation would hide both."""
LOGIT_EPSILON = 1e-4
"""Added to probabilities, which bounds the logits of saturated pixels to about 9."""


def compute_output_error(outputs: NetworkOutputs, expected: NetworkOutputs) -> float:
    """Return the largest RMS error of any output, in logits. NaN in an output gives NaN."""
    errors = [
        compute_logit_error(outputs[name], expected[name])
        for name in (PROBABILITY_OUTPUT, DISTRACTOR_OUTPUT)
        if name in expected
    ]
    if EMBEDDING_OUTPUT in expected:
        errors.append(_compute_rms(outputs[EMBEDDING_OUTPUT] - expected[EMBEDDING_OUTPUT]))
    if INSTANCE_MASKS_OUTPUT in expected:
        difference = _compute_best_proposal_map(outputs) - _compute_best_proposal_map(expected)
        errors.append(float(np.abs(difference).mean()))
    return float(np.max(errors))


def compute_logit_error(probability: np.ndarray, expected: np.ndarray) -> float:
    """Return the RMS difference of two probability maps of one shape, in logits."""
    with np.errstate(invalid="ignore"):
        return _compute_rms(_convert_to_logits(probability) - _convert_to_logits(expected))


def _compute_best_proposal_map(outputs: NetworkOutputs) -> np.ndarray:
    """Return each pixel's best product of mask and quality. Rounding reorders the proposals."""
    masks = expit(outputs[INSTANCE_MASKS_OUTPUT])
    return np.asarray((masks * outputs[INSTANCE_QUALITY_OUTPUT][:, None, None]).max(0))


def _compute_rms(difference: np.ndarray) -> float:
    return float(np.sqrt(np.mean(difference**2)))


def _convert_to_logits(probability: np.ndarray) -> np.ndarray:
    return np.log((probability + LOGIT_EPSILON) / (1 + LOGIT_EPSILON - probability))
