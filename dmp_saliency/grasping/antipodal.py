"""Finds and scores antipodal grasps from straight above, on a neighbourhood's height maps.

The maps are resampled along scan lines at `ANGLE_COUNT` closing directions. At each of several
fingertip heights, every run of occupied bins with a finger's room on both sides is a candidate.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.grasping.gripper import ParallelGripper
from dmp_saliency.grasping.neighbourhood import EMPTY_HEIGHT_M, Neighbourhood

ANGLE_COUNT = 12
MAX_LEVER_M = 0.09
"""How far to either side of the centroid lines are scanned. Farther grasps score almost 0."""
MAX_CANDIDATE_COUNT = 256
"""How many runs have their contacts analysed. More costs time and finds only poor grasps."""
PAD_ROWS = np.arange(-2, 3)
"""The scan lines under one finger pad, relative to its centre line."""
CONTACT_BIN_COUNT = 8
"""How many bins inward from each pad the object's outline is searched for."""

GRIP_FRACTIONS = np.array([1, 0.8, 0.58, 0.36], np.float32)
"""The fingertip heights tried, as fractions of the deepest possible grip."""
# Metres. Larger clearances tolerate more sensor error, and find fewer grasps in clutter.
MIN_TIP_CLEARANCE_M, GOOD_TIP_CLEARANCE_M = 0.0035, 0.009
PALM_CLEARANCE_M = 0.012
MIN_GAP_M, PREFERRED_GAP_M = 0.004, 0.014
"""Between an open finger and the object."""
MAX_GAP_DIFFERENCE_M = 0.008
"""Between the two fingers' gaps. The closing jaw displaces the object by half of this."""
SHOULDER_WIDTH_FRACTION = 0.06
"""How far inside its outline the object counts as having attained its width."""
MIN_GRIP_M, GOOD_GRIP_M = 0.003, 0.022
"""How far the fingertips reach below the height at which the object attains its width."""

# The score's terms. Their form follows the outcomes of simulated picks of the tuning shapes.
TAPER_SCALE = 0.7
"""Sides that converge at this tangent score 1/e: the jaw squeezes a wedge out."""
SKEW_SCALE = 0.7
"""Parallel sides at this tangent to the pads score 1/e: the object rotates as the jaw closes."""
INSET_SCALE_M = 0.011
"""Sides whose mean distance from the pads is this, as at a corner, score one half."""
UNCOVERED_ROW_SCALE = 2.5
"""A pad with this many of its `PAD_ROWS` uncovered scores 1/e."""
MIN_CONTACT_SCORE = 0.12
"""Contacts below this seldom hold, so they are dropped however free their surroundings are."""
MIN_SOLID_AREA_FRACTION = 0.75
"""An object whose footprint fills this much of its box, as a disc does, has no limbs to hold."""
RELIABLE_WIDTH_M = 0.014
"""Narrower runs score less: most are depth noise or the fringe of a mask."""


class AntipodalGrasps(NamedTuple):
    """K grasps from above, in metres in `Neighbourhood.pose`. Each array has K rows."""

    centres: np.ndarray
    """(K, 2): midway between the contacts."""
    closing_directions: np.ndarray
    """(K, 2), of unit length."""
    object_widths: np.ndarray
    gaps: np.ndarray
    """(K, 2): the room to leave for the finger on the negative and on the positive side."""
    tip_heights: np.ndarray
    grips: np.ndarray
    scores: np.ndarray
    """In 0..1, without a term for the gaps."""


class ScanLines(NamedTuple):
    """The height maps along L lines of B bins. Consecutive lines of one angle are parallel."""

    own: np.ndarray
    """(L, B)."""
    other: np.ndarray
    """(L, B)."""
    tops: np.ndarray
    """(L, 1): the maximum of `own`."""
    origins: np.ndarray
    """(L, 2): the centre of each line's middle bin."""
    directions: np.ndarray
    """(L, 2)."""
    levers: np.ndarray
    """(L,): each line's distance from the centroid."""
    is_usable: np.ndarray
    """(L,) bool: whether the line crosses the object and has all of its `PAD_ROWS`."""
    pitch: float
    """Metres between lines."""
    object_radius: float
    footprint_area: float


class Runs(NamedTuple):
    """K intervals of bins that the fingers can enclose."""

    lines: np.ndarray
    tip_heights: np.ndarray
    bounds: np.ndarray
    """(K, 2): the first and the last bin."""
    free_lengths: np.ndarray
    """(K, 2): the number of free bins before and after."""

    def select_rows(self, indices: np.ndarray) -> "Runs":
        """Return the runs at `indices`."""
        return Runs._make(values[indices] for values in self)


def is_wider_than_jaw(neighbourhood: Neighbourhood, gripper: ParallelGripper) -> bool:
    """Return whether the object's box, dilated as the height maps are, fits the jaw on no side."""
    width = float(neighbourhood.box.size[:2].min()) + 2 * neighbourhood.cell_size
    return width + 2 * MIN_GAP_M > gripper.max_opening


def find_antipodal_grasps(
    neighbourhood: Neighbourhood, gripper: ParallelGripper
) -> AntipodalGrasps | None:
    """Return the grasps from above that fit the jaw, or None if there is none."""
    scan = _scan_height_maps(neighbourhood, gripper)
    if scan is None or not scan.is_usable.any():
        return None
    runs = _find_runs(scan, neighbourhood, gripper)
    if not len(runs.lines):
        return None
    bin_size, middle_bin = neighbourhood.cell_size, scan.own.shape[1] // 2
    offsets = (runs.bounds.sum(1) / 2 - middle_bin) * bin_size
    widths = (runs.bounds[:, 1] - runs.bounds[:, 0] + 1) * bin_size
    # A large object, such as a bowl, can only be held far from its centroid.
    lever_scale = min(max(0.65 * scan.object_radius, 0.03), 0.1)
    scores = 1 / (1 + (scan.levers[runs.lines] ** 2 + offsets**2) / lever_scale**2)
    scores *= 1 - 0.2 * np.square(widths / gripper.max_opening)

    best = np.argsort(-scores, kind="stable")[:MAX_CANDIDATE_COUNT]
    runs, offsets, widths, scores = (
        runs.select_rows(best),
        offsets[best],
        widths[best],
        scores[best],
    )
    gaps = _choose_gaps(runs.free_lengths * bin_size, widths, gripper)
    # On a wide solid object, a partly covered pad is on a corner that noise has made look square.
    is_solid = scan.footprint_area > MIN_SOLID_AREA_FRACTION * neighbourhood.box.size[:2].prod()
    min_row_count = len(PAD_ROWS) if is_solid and is_wider_than_jaw(neighbourhood, gripper) else 2
    contact_scores, grips = _score_contacts(scan, runs, widths, neighbourhood, min_row_count)
    scores *= contact_scores * _score_tip_clearance(scan, runs, gaps, neighbourhood, gripper)
    directions = scan.directions[runs.lines]
    # Among equal scores the box's own axes win, so that noise does not rotate the grasp.
    is_box_axis = runs.lines // (len(scan.own) // ANGLE_COUNT) % (ANGLE_COUNT // 2) == 0
    scores *= np.where(is_box_axis, 1, 0.9)
    centres = scan.origins[runs.lines] + directions * offsets[:, None]
    return AntipodalGrasps(centres, directions, widths, gaps, runs.tip_heights, grips, scores)


def _scan_height_maps(neighbourhood: Neighbourhood, gripper: ParallelGripper) -> ScanLines | None:
    own, other, _ = neighbourhood.height_maps
    cell_size, middle_cell = neighbourhood.cell_size, neighbourhood.cell_count // 2
    if not neighbourhood.is_top_visible:
        # Only the front is measured, so the object is taken to be as thick as a pad is wide.
        thickness = math.ceil(gripper.finger_width / cell_size)
        own = cv2.dilate(own, np.ones((1, thickness + 1), np.uint8), anchor=(thickness, 0))
    footprint_cells = np.flatnonzero(own > EMPTY_HEIGHT_M)
    footprint = np.array(np.divmod(footprint_cells, neighbourhood.cell_count), np.float32)
    if not footprint.size:
        return None
    centroid = footprint.mean(1)
    radius = float(np.sqrt(np.square(footprint - centroid[:, None]).sum(0).max())) * cell_size

    pitch = (gripper.finger_width / 2 + 0.002) / PAD_ROWS[-1]
    half_row_count = int(min(radius, MAX_LEVER_M) / pitch) + PAD_ROWS[-1]
    half_bin_count = int((radius + 2 * PREFERRED_GAP_M + gripper.finger_thickness) / cell_size)
    levers = np.arange(-half_row_count, half_row_count + 1) * pitch
    bins = np.arange(-half_bin_count, half_bin_count + 1, dtype=np.float32)
    box_x, box_y, _ = neighbourhood.box.axes[:, 0] @ neighbourhood.pose[:3, :3]
    angles = math.atan2(box_y, box_x) + np.arange(ANGLE_COUNT) * np.pi / ANGLE_COUNT
    cosines, sines = np.cos(angles), np.sin(angles)
    directions = np.repeat(np.column_stack([cosines, sines]), len(levers), axis=0)
    levers = np.tile(levers, ANGLE_COUNT)
    origin_cells = centroid + directions[:, ::-1] * (1, -1) * (levers / cell_size)[:, None]

    # A matrix product is several times as fast as broadcasting origin + direction * bin.
    coefficients = np.stack([origin_cells.T, directions.T], axis=2).astype(np.float32, order="C")
    rows, columns = coefficients @ np.array([np.ones_like(bins), bins])
    own, other = (
        cv2.remap(heights, columns, rows, cv2.INTER_NEAREST, borderValue=(EMPTY_HEIGHT_M,))
        for heights in (own, other)
    )
    has_pad_rows = np.abs(levers) < (half_row_count - PAD_ROWS[-1] + 0.5) * pitch
    tops = cv2.reduce(own, 1, cv2.REDUCE_MAX)
    is_usable = has_pad_rows & (tops[:, 0] > EMPTY_HEIGHT_M)
    origins = (origin_cells - middle_cell) * cell_size
    return ScanLines(
        own,
        other,
        tops,
        origins,
        directions,
        levers,
        is_usable,
        pitch,
        radius,
        len(footprint_cells) * cell_size**2,
    )


def _find_runs(scan: ScanLines, neighbourhood: Neighbourhood, gripper: ParallelGripper) -> Runs:
    """Return the runs that fit the jaw and are bounded by the object on both sides."""
    bin_size, bin_count = neighbourhood.cell_size, scan.own.shape[1]
    lines = np.flatnonzero(scan.is_usable)
    own, other, tops = (
        cv2.dilate(heights, np.ones((len(PAD_ROWS), 1), np.uint8))[lines]
        for heights in (scan.own, scan.other, scan.tops)
    )
    tip_heights = _choose_tip_heights(tops, neighbourhood, gripper)
    thresholds = tip_heights - np.float32(MIN_TIP_CLEARANCE_M)
    is_occupied = np.maximum(own, other)[:, None] > thresholds[..., None]
    # Closing removes the free intervals that are too short for a finger.
    finger_bins = math.ceil((gripper.finger_thickness + 2 * MIN_GAP_M) / bin_size)
    occupancy = cv2.morphologyEx(
        is_occupied.reshape(-1, bin_count).view(np.uint8),
        cv2.MORPH_CLOSE,
        np.ones((1, finger_bins - 1 | 1), np.uint8),
    )
    occupancy[:, [0, -1]] = 0
    flat = occupancy.ravel()
    edges = np.flatnonzero(flat[1:] != flat[:-1])
    profiles, firsts = np.divmod(edges[::2] + 1, bin_count)
    lasts = edges[1::2] % bin_count
    shares_profile = profiles[1:] == profiles[:-1]
    between = np.where(shares_profile, firsts[1:] - lasts[:-1] - 1, bin_count)
    free_lengths = np.concatenate([[bin_count], between, [bin_count]])

    # A hollow object can also be held from outside, across two consecutive runs.
    singles, pairs = np.arange(len(firsts)), np.flatnonzero(shares_profile)
    first_runs, last_runs = np.concatenate([singles, pairs]), np.concatenate([singles, pairs + 1])
    profiles, firsts, lasts = profiles[first_runs], firsts[first_runs], lasts[last_runs]
    rows = profiles // tip_heights.shape[1]
    tolerance = np.minimum(2, lasts - firsts)
    end_heights = np.minimum(own[rows, firsts + tolerance], own[rows, lasts - tolerance])
    fits_jaw = (lasts - firsts + 1) * bin_size + 2 * MIN_GAP_M <= gripper.max_opening + 1e-6
    runs = Runs(
        lines[rows],
        tip_heights.take(profiles),
        np.column_stack([firsts, lasts]),
        np.column_stack([free_lengths[first_runs], free_lengths[last_runs + 1]]),
    )
    return runs.select_rows(np.flatnonzero(fits_jaw & (end_heights > runs.tip_heights)))


def _choose_tip_heights(
    tops: np.ndarray, neighbourhood: Neighbourhood, gripper: ParallelGripper
) -> np.ndarray:
    """Return (L, 5) fingertip heights for lines whose highest points are at (L, 1) `tops`."""
    max_grip = max(gripper.finger_length - PALM_CLEARANCE_M, gripper.finger_length / 2)
    lowest = np.maximum(tops - max_grip, neighbourhood.floor_height + MIN_TIP_CLEARANCE_M)
    regular = np.maximum(tops - (tops - lowest) * GRIP_FRACTIONS, lowest)
    # A thin object on a raised surface can only be held just above the bottom of its box.
    above_bottom = MIN_TIP_CLEARANCE_M + 0.002 - float(neighbourhood.box.size[2]) / 2
    return np.hstack([regular, np.maximum(lowest, above_bottom)])


def _choose_gaps(
    free_lengths: np.ndarray, widths: np.ndarray, gripper: ParallelGripper
) -> np.ndarray:
    """Return (K, 2) gaps that centre each finger in its free interval of (K, 2) metres."""
    gaps = np.minimum((free_lengths - gripper.finger_thickness) / 2, PREFERRED_GAP_M)
    gaps = np.minimum(gaps, (gripper.max_opening - widths[:, None]) / 2)
    return np.asarray(np.minimum(gaps, gaps[:, ::-1] + MAX_GAP_DIFFERENCE_M))


def _score_contacts(
    scan: ScanLines,
    runs: Runs,
    widths: np.ndarray,
    neighbourhood: Neighbourhood,
    min_row_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (K,) scores for how well the object's sides face the pads, and (K,) grips."""
    bin_size, bin_count = neighbourhood.cell_size, scan.own.shape[1]
    inward = np.arange(CONTACT_BIN_COUNT)[:, None] * (1, -1)
    offsets = inward[:, None, :, None] + (PAD_ROWS * bin_count)[:, None, None]
    contact_indices = np.ascontiguousarray(runs.bounds.T) + runs.lines * bin_count
    # (bin, pad row, side, K), so that every reduction runs over a leading axis.
    heights = scan.own.take(offsets + contact_indices, mode="clip")
    countdown = np.arange(CONTACT_BIN_COUNT, 0, -1, dtype=np.uint8)[:, None, None, None]
    remaining_bins = ((heights > runs.tip_heights) * countdown).max(0)
    insets = (CONTACT_BIN_COUNT - remaining_bins) * np.float32(bin_size)

    # A pad row with no part of the object in the searched bins is uncovered.
    weights = (remaining_bins > 0).astype(np.float32)
    row_counts = np.maximum(weights.sum(0), 1)
    positions = (PAD_ROWS * scan.pitch).astype(np.float32)[:, None, None]
    positions = weights * (positions - (weights * positions).sum(0) / row_counts)
    slopes = (positions * insets).sum(0) / (np.square(positions).sum(0) + 1e-9)
    mean_insets = ((weights * insets).sum(0) / row_counts).mean(0)
    tapers, skews = (slopes[0] + slopes[1]) / 2, (slopes[0] - slopes[1]) / 2
    penalties = (tapers / TAPER_SCALE) ** 4 + (skews / SKEW_SCALE) ** 2 + tapers**2 / 2
    penalties += np.square((len(PAD_ROWS) - row_counts) / UNCOVERED_ROW_SCALE).mean(0)
    scores = np.exp(-penalties) / (1 + np.square(mean_insets / INSET_SCALE_M))

    scores *= np.minimum(widths / RELIABLE_WIDTH_M, 1) ** 2
    scores *= (scores >= MIN_CONTACT_SCORE) & (row_counts.min(0) >= min_row_count)

    # Just inside its outline, the object's height shows where a sloping or round side ends.
    shoulder_bins = np.maximum(1 + SHOULDER_WIDTH_FRACTION * widths / bin_size, 2)
    is_side = np.arange(CONTACT_BIN_COUNT)[:, None, None] <= shoulder_bins
    shoulders = np.where(is_side, heights.max(1), EMPTY_HEIGHT_M).max(0).min(0)
    grips = shoulders - runs.tip_heights
    top = scan.tops.max()
    good_grip = min(max(top - neighbourhood.floor_height - 0.005, MIN_GRIP_M), GOOD_GRIP_M)
    grip_scores = (grips >= MIN_GRIP_M) * np.interp(grips / good_grip, (0, 1), (0.15, 1))
    return scores * grip_scores, grips


def _score_tip_clearance(
    scan: ScanLines,
    runs: Runs,
    gaps: np.ndarray,
    neighbourhood: Neighbourhood,
    gripper: ParallelGripper,
) -> np.ndarray:
    """Return (K,) scores for the fingertips' height above the floor and nearby obstacles."""
    bin_size, bin_count = neighbourhood.cell_size, scan.own.shape[1]
    half_bins = round((gripper.finger_thickness / 2 + GOOD_TIP_CLEARANCE_M) / bin_size) - 1
    nearby = cv2.dilate(scan.other, np.ones((len(PAD_ROWS) + 2, 2 * half_bins + 1), np.uint8))
    finger_bins = runs.bounds + (gaps + gripper.finger_thickness / 2) / bin_size * (-1, 1)
    columns = np.rint(finger_bins).clip(0, bin_count - 1).astype(int)
    obstacle_heights = np.maximum(*nearby[runs.lines[:, None], columns].T)
    clearances = runs.tip_heights - np.maximum(obstacle_heights, neighbourhood.floor_height)
    return np.asarray(np.interp(clearances, (MIN_TIP_CLEARANCE_M, GOOD_TIP_CLEARANCE_M), (0.55, 1)))
