"""Uses the embedding to separate objects that have no boundary, and to merge pieces of one."""

import heapq

import cv2
import numpy as np

from dmp_saliency.geometry.labels import find_label_borders
from dmp_saliency.inference.instances.parameters import HeuristicParameters

MAX_CLUSTER_ITERATIONS = 100
"""Bounds the clustering time. Instances beyond it are separated by boundaries and depth only."""
MIN_MASK_COVERAGE = 0.4
"""An embedding pixel is clustered if the mask covers more than this fraction of it."""
MIN_INTERIOR_WEIGHT = 0.02
"""Keeps the mean embedding defined for a piece that consists of boundary pixels."""


def cluster_embedding(
    embedding: np.ndarray, mask: np.ndarray, parameters: HeuristicParameters
) -> np.ndarray:
    """Cluster an (E, h', w') `embedding` within `mask` by mean shift, into uint8 labels."""
    height, width = embedding.shape[1:]
    coverage = cv2.resize(mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    pixel_indices = np.flatnonzero(coverage > MIN_MASK_COVERAGE)
    channels = embedding.reshape(len(embedding), -1)
    vectors = channels.take(pixel_indices, axis=1)

    # Seeds are taken where the embedding's gradient is smallest, which is inside an object.
    right = pixel_indices + (pixel_indices % width < width - 1)
    below = pixel_indices + width * (pixel_indices < (height - 1) * width)
    gradients = np.square(channels.take(right, axis=1) - vectors).sum(0)
    gradients += np.square(channels.take(below, axis=1) - vectors).sum(0)
    unassigned = vectors.take(np.argsort(gradients), axis=1)

    centres = []
    for _ in range(MAX_CLUSTER_ITERATIONS):
        if unassigned.shape[1] < parameters.min_cluster_size:
            break
        is_member = _is_within_radius(unassigned, unassigned[:, 0], parameters.cluster_radius)
        centre = unassigned.compress(is_member, axis=1).mean(1)
        is_member |= _is_within_radius(unassigned, centre, parameters.cluster_radius)
        if np.count_nonzero(is_member) >= parameters.min_cluster_size:
            centres.append(centre)
        unassigned = unassigned.compress(~is_member, axis=1)

    labels = np.zeros((height, width), np.uint8)
    if centres:
        means = np.array(centres)
        relative_distances = np.square(means).sum(1) - 2 * vectors.T @ means.T
        labels.put(pixel_indices, 1 + relative_distances.argmin(1))
    return labels


def _is_within_radius(vectors: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    offsets = vectors - centre[:, None]
    return np.asarray(np.einsum("ij,ij->j", offsets, offsets) < radius**2)


def sample_embedding(
    embedding: np.ndarray, pixel_indices: np.ndarray, grid_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the (E, ...) vectors of `embedding` at flat indices into a grid of `grid_shape`."""
    (grid_height, grid_width), (height, width) = grid_shape, embedding.shape[1:]
    rows = (2 * np.arange(grid_height) + 1) * height // grid_height // 2
    columns = (2 * np.arange(grid_width) + 1) * width // grid_width // 2
    grid_rows = pixel_indices // grid_width
    source = rows.take(grid_rows) * width + columns.take(pixel_indices - grid_rows * grid_width)
    return embedding.reshape(len(embedding), -1).take(source, axis=1)


def merge_pieces(
    pieces: np.ndarray, embedding: np.ndarray, boundary: np.ndarray, parameters: HeuristicParameters
) -> np.ndarray:
    """Merge the consecutive (h, w) labels that belong to one object, the cheapest pair first.

    `boundary` is the (h, w) evidence for a cut. Memory is linear in the number of pieces.
    """
    piece_count = int(pieces.max())
    if piece_count < 2:
        return pieces
    graph = _PieceGraph(pieces, piece_count, embedding, boundary, parameters)
    # The queue has each piece's cheapest merge, as it was after `merge_count` merges.
    queue = [(*graph.find_cheapest_merge(piece), piece, 0) for piece in range(piece_count)]
    heapq.heapify(queue)
    merge_count, last_change = 0, [0] * piece_count
    while queue[0][0] <= parameters.max_merge_cost:
        _, partner, piece, computed_at = heapq.heappop(queue)
        if graph.groups[piece] != piece:
            continue
        if max(last_change[piece], last_change[partner]) <= computed_at:
            graph.merge_pair(piece, partner)
            merge_count += 1
            last_change[piece] = last_change[partner] = merge_count
        heapq.heappush(queue, (*graph.find_cheapest_merge(piece), piece, merge_count))
    if not merge_count:
        return pieces
    new_labels = np.unique(graph.groups, return_inverse=True)[1] + 1
    return np.append(0, new_labels).astype(np.int32).take(pieces)


class _PieceGraph:
    """The mean embedding of each piece, indexed from 0, and the borders between the pieces."""

    def __init__(
        self,
        pieces: np.ndarray,
        piece_count: int,
        embedding: np.ndarray,
        boundary: np.ndarray,
        parameters: HeuristicParameters,
    ) -> None:
        self._parameters = parameters
        self.groups = np.arange(piece_count)
        """The piece into which each one has been merged; its own index if it has not."""
        pixel_indices = np.flatnonzero(pieces > 0)
        piece_indices = pieces.take(pixel_indices).astype(np.intp) - 1
        weights = np.clip(1 - boundary.take(pixel_indices), MIN_INTERIOR_WEIGHT, 1) ** 2
        weighted_vectors = sample_embedding(embedding, pixel_indices, pieces.shape) * weights
        sums = [np.bincount(piece_indices, channel, piece_count) for channel in weighted_vectors]
        self._weights = np.bincount(piece_indices, weights, piece_count)
        self._means = np.column_stack(sums) / self._weights[:, None]

        first_pixels, second_pixels = find_label_borders(pieces)
        first, second = pieces.take(first_pixels) - 1, pieces.take(second_pixels) - 1
        is_contact = (first >= 0) & (second >= 0)
        first, second = first[is_contact], second[is_contact]
        # Each border pixel pair appears twice, once from either side.
        self._border_pieces = np.array([np.append(first, second), np.append(second, first)])
        self._border_evidence = np.tile(boundary.take(first_pixels[is_contact]), 2)

    def find_cheapest_merge(self, piece: int) -> tuple[float, int]:
        """Return the lowest cost of merging `piece`, and the partner that has it."""
        is_own_border = self._border_pieces[0] == piece
        neighbours, piece_count = self._border_pieces[1][is_own_border], len(self.groups)
        lengths = np.bincount(neighbours, minlength=piece_count)
        evidence = np.bincount(neighbours, self._border_evidence[is_own_border], piece_count)
        boundary_penalties = self._parameters.boundary_penalty * evidence / np.maximum(lengths, 1)
        costs = np.linalg.norm(self._means - self._means[piece], axis=1)
        costs += np.where(lengths > 0, boundary_penalties, self._parameters.gap_penalty)
        costs[piece] = np.inf
        partner = int(costs.argmin())
        return float(costs[partner]), partner

    def merge_pair(self, piece: int, partner: int) -> None:
        """Merge `partner` into `piece`."""
        pair = [piece, partner]
        self._means[piece] = np.average(self._means[pair], axis=0, weights=self._weights[pair])
        self._weights[piece] += self._weights[partner]
        self._means[partner] = np.inf
        self.groups[self.groups == partner] = piece
        self._border_pieces[self._border_pieces == partner] = piece
