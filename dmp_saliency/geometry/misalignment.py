"""Detects, from the images alone, depth that is not registered to colour.

In a registered pair, depth edges lie on colour edges of the same orientation. The edges of a depth
camera with another field of view and a baseline do so only after a scaling and a shift. A pair is
reported only where such a warp matches the edges much better than the identity does, so noisy or
featureless depth gives no evidence either way.
"""

from typing import NamedTuple

import cv2
import numpy as np

WORKING_WIDTH = 160
"""Pixels along the longer side. A finer image costs more and detects no more."""

CELL_SIZE, MAX_EDGE_COUNT, MIN_EDGE_COUNT = 4, 192, 8
"""Each cell, in working pixels, gives one edge sample at most. The time grows with their count."""
MIN_STEP, SATURATION_STEP = 0.006, 0.05
"""Fractions of the median inverse depth: a smaller step is noise, and a larger weighs no more."""
MIN_STEP_TO_NOISE = 5
"""A step must also be this many times the median step, which measures the sensor's noise."""
MAX_SURFACE_SLOPE = 0.02
"""In the unit of `MIN_STEP`. Larger gradients are clipped when a surface's slope is estimated."""
ORIENTATION_BALANCE = 0.7
"""From 0 to 1: how far each orientation's total weight is equalized. One long straight edge
matches under many warps."""

COLOR_NOISE = 15
"""Grey levels. Colour edges of lower contrast count less, and stronger ones about equally."""
BACKGROUND_WINDOW = (21, 21)
"""Working pixels over which the mean response is subtracted, so that texture scores 0."""
RESPONSE_UNIT = 128
"""The fixed-point value of a response of 1, as filters are fastest on uint8."""
KERNEL = np.ones((3, 3), np.uint8)

SCALE_STEP, SHIFT_STEP = 1.035, 2
"""The search's resolution, as a factor and in working pixels. The responses are 4 pixels wide."""
PARALLAX_FRACTION = 0.75
"""The part of a horizontal shift that is proportional to inverse depth, as a baseline's is."""

MIN_SCORE = 1.2
"""The best warp's score must exceed this. Unrelated real images rarely do."""
REGISTERED_SCORE = 1.5
"""A score near the identity above this ends the test, which spares most frames the search."""
LARGE_OFFSET = 0.035
"""A fraction of the longer side. Poorly calibrated but usable cameras are off by less."""
MIN_GAIN_LARGE_OFFSET, MIN_GAIN_SMALL_OFFSET = 1.5, 2.3
"""The best warp's score over the identity's. Lower values detect more, with more false alarms."""


class _DepthEdges(NamedTuple):
    """Samples of the depth edges. Each array is (N,)."""

    x: np.ndarray
    y: np.ndarray
    orientation: np.ndarray
    """The gradient's direction in units of 45 degrees, from 0 to 3."""
    weight: np.ndarray
    parallax: np.ndarray
    """The factor on a horizontal shift, which is about 1 at the edges' mean inverse depth."""


class _WarpGrid(NamedTuple):
    """Every combination of a scale about the image centre and a shift in working pixels."""

    scales: np.ndarray
    shifts_y: np.ndarray
    shifts_x: np.ndarray


_NEAR_IDENTITY = _WarpGrid(
    SCALE_STEP ** np.arange(-1, 2), SHIFT_STEP * np.arange(-1, 2), SHIFT_STEP * np.arange(-1, 2)
)
# Scales from 0.84 to 1.73, and shifts of up to a tenth of the width.
_ALL_WARPS = _WarpGrid(
    SCALE_STEP ** np.arange(-5, 17), SHIFT_STEP * np.arange(-3, 4), SHIFT_STEP * np.arange(-8, 9)
)


def measure_misalignment(color: np.ndarray, depth: np.ndarray) -> float | None:
    """Return the mean offset of the depth edges from their colour edges, if it is evident.

    `color` is uint8 (h, w, 3), and `depth` is float32 (h, w) in any unit with 0 where invalid. The
    offset is a fraction of the longer side. None means registered, or too little evidence.
    """
    resize_factor = WORKING_WIDTH / max(depth.shape)
    height, width = (round(side * resize_factor) for side in depth.shape)
    if resize_factor > 1 or min(height, width) < CELL_SIZE:
        return None
    color = cv2.resize(color, (width, height), interpolation=cv2.INTER_LINEAR)
    depth = cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST)
    if height > width:  # a rotated camera, whose baseline is vertical in the image
        color, depth = cv2.transpose(color), cv2.transpose(depth)
    edges = _sample_depth_edges(depth)
    if edges is None:
        return None
    responses = _compute_edge_responses(color)
    identity_score, _ = _find_best_warp(edges, responses, _NEAR_IDENTITY)
    if identity_score > REGISTERED_SCORE:
        return None
    best_score, offset = _find_best_warp(edges, responses, _ALL_WARPS)
    min_gain = MIN_GAIN_LARGE_OFFSET if offset > LARGE_OFFSET else MIN_GAIN_SMALL_OFFSET
    return offset if best_score > max(MIN_SCORE, min_gain * identity_score) else None


def _sample_depth_edges(depth: np.ndarray) -> _DepthEdges | None:
    """Return the strongest depth steps, spread over the image, or None if there are too few."""
    # A thin hole is usually an object's shadow on the surface behind it, so it takes the far depth.
    depth = np.where(depth > 0, depth, cv2.dilate(depth, KERNEL))
    is_valid = depth > 0
    has_gradient = cv2.erode(is_valid.view(np.uint8), KERNEL).view(bool)
    sparse = np.s_[::CELL_SIZE, ::CELL_SIZE]
    if not has_gradient[sparse].any():
        return None
    median_depth = np.median(depth[sparse][has_gradient[sparse]])
    inverse_depth = np.divide(median_depth, depth, out=np.zeros_like(depth), where=is_valid)
    step_x, step_y = _compute_depth_steps(inverse_depth, has_gradient)
    steps = cv2.magnitude(step_x, step_y)

    y, x = _find_cell_maxima(steps)
    noise = np.median(steps[sparse][has_gradient[sparse]])
    strongest = np.argsort(-steps[y, x])[:MAX_EDGE_COUNT]
    strongest = strongest[steps[y, x][strongest] > max(MIN_STEP, MIN_STEP_TO_NOISE * noise)]
    if len(strongest) < MIN_EDGE_COUNT:
        return None
    y, x = y[strongest], x[strongest]

    orientation = np.rint(np.arctan2(step_y[y, x], step_x[y, x]) / (np.pi / 4)).astype(int) % 4
    weight = np.minimum(steps[y, x] / SATURATION_STEP, 1)
    # The constant keeps a few stray samples from weighing as much as a whole orientation.
    orientation_weight = np.bincount(orientation, weight) + 5
    weight = (weight / orientation_weight[orientation] ** ORIENTATION_BALANCE).astype(np.float32)
    foreground = cv2.dilate(inverse_depth, KERNEL)[y, x]
    disparity = np.minimum(foreground / np.average(foreground, weights=weight), 2)
    return _DepthEdges(x, y, orientation, weight, 1 + PARALLAX_FRACTION * (disparity - 1))


def _compute_depth_steps(inverse_depth: np.ndarray, has_gradient: np.ndarray) -> list[np.ndarray]:
    """Return the x and y gradients less the local surface's slope, so that a plane gives 0."""
    window, validity = (9, 9), has_gradient.astype(np.float32)
    valid_fraction = cv2.blur(validity, window) + np.float32(1e-3)
    steps = []
    for order_x, order_y in (1, 0), (0, 1):
        gradient = cv2.Sobel(inverse_depth, cv2.CV_32F, order_x, order_y, scale=0.25) * validity
        slope = cv2.blur(gradient.clip(-MAX_SURFACE_SLOPE, MAX_SURFACE_SLOPE), window)
        steps.append((gradient - slope / valid_fraction) * validity)
    return steps


def _find_cell_maxima(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of the largest value in each cell."""
    row_count, column_count = (side // CELL_SIZE for side in values.shape)
    cropped = values[: row_count * CELL_SIZE, : column_count * CELL_SIZE]
    cells = cropped.reshape(row_count, CELL_SIZE, column_count, CELL_SIZE).swapaxes(1, 2)
    inner_y, inner_x = np.divmod(cells.reshape(-1, CELL_SIZE**2).argmax(axis=1), CELL_SIZE)
    cell_y, cell_x = np.divmod(np.arange(row_count * column_count), column_count)
    return cell_y * CELL_SIZE + inner_y, cell_x * CELL_SIZE + inner_x


def _compute_edge_responses(color: np.ndarray) -> np.ndarray:
    """Return int16 (4, h, w): the colour edge strength at each orientation, with a mean of 0."""
    # The gradients are stacked vertically, as OpenCV's functions are fastest on one channel.
    gradients = [cv2.spatialGradient(channel) for channel in cv2.split(color)]
    dx, dy = (np.vstack(channels) for channels in zip(*gradients, strict=True))
    directions = (dx, 1), (dx + dy, 0.5**0.5), (dy, 1), (dy - dx, 0.5**0.5)
    contrasts = [
        cv2.convertScaleAbs(gradient, alpha=norm / 4).reshape(3, *color.shape[:2]).max(axis=0)
        for gradient, norm in directions
    ]
    strongest = np.maximum.reduce(contrasts)
    local_contrast = cv2.addWeighted(cv2.blur(strongest, (5, 5)), 1, strongest, 0.5, COLOR_NOISE)
    responses = []
    for contrast in contrasts:
        response = cv2.divide(contrast, local_contrast, scale=RESPONSE_UNIT)
        response = cv2.GaussianBlur(cv2.dilate(response, KERNEL), (3, 3), 0)
        background = cv2.blur(response, BACKGROUND_WINDOW)
        responses.append(cv2.subtract(response, background, dtype=cv2.CV_16S))
    return np.stack(responses)


def _find_best_warp(
    edges: _DepthEdges, responses: np.ndarray, warps: _WarpGrid
) -> tuple[float, float]:
    """Return the best warp's score, and how far it moves the edges as a fraction of the width.

    The score is the weighted sum of the responses under the warped edges, over the weights' norm.
    """
    _, height, width = responses.shape
    scaled_x = np.rint(np.outer(warps.scales, edges.x - width / 2) + width / 2).astype(int)
    scaled_y = np.rint(np.outer(warps.scales, edges.y - height / 2) + height / 2).astype(int)
    shifts_x = np.rint(np.outer(warps.shifts_x, edges.parallax)).astype(int)
    is_in_view = (scaled_x >= 0) & (scaled_x < width) & (scaled_y >= 0) & (scaled_y < height)

    # Edges outside the colour camera's view land in a border of zeros, whatever the shift.
    margin_x, margin_y = int(shifts_x.max()) + 1, int(warps.shifts_y.max()) + 1
    padded = np.zeros((4, height + 4 * margin_y, width + 4 * margin_x), np.float32)
    padded[:, 2 * margin_y : -2 * margin_y, 2 * margin_x : -2 * margin_x] = responses
    rows = scaled_y.clip(-margin_y, height + margin_y) + 2 * margin_y
    columns = scaled_x.clip(-margin_x, width + margin_x) + 2 * margin_x
    indices = np.ravel_multi_index((edges.orientation, rows, columns), padded.shape)
    index_shifts = warps.shifts_y[:, None, None] * padded.shape[2] + shifts_x
    sums = np.stack([padded.take(row + index_shifts) @ edges.weight for row in indices])

    # Edges out of view keep a fifth of their weight, so that a few chance matches cannot win.
    norms = np.sqrt(np.where(is_in_view, 1, 0.2) @ edges.weight**2)
    scores = sums / (RESPONSE_UNIT * norms[:, None, None])
    scale_index, y_index, x_index = np.unravel_index(scores.argmax(), scores.shape)
    offsets = np.hypot(
        scaled_x[scale_index] + shifts_x[x_index] - edges.x,
        scaled_y[scale_index] + warps.shifts_y[y_index] - edges.y,
    )
    return float(scores.max()), float(np.average(offsets, weights=edges.weight)) / width
