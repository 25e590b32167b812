"""A seeded random generator with the distributions that scenes and augmentation need."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import cv2
import numpy as np

T = TypeVar("T")


class Rng:
    """Equal seeds give equal draws. The attribute `numpy` is the underlying generator."""

    def __init__(self, *seed: int) -> None:
        self.numpy = np.random.default_rng(seed)

    def draw_bool(self, probability: float) -> bool:
        """Return True with `probability`."""
        return self.numpy.random() < probability

    def draw_uniform(self, low: float, high: float) -> float:
        """Draw uniformly from `low` to `high`."""
        return low + (high - low) * self.numpy.random()

    def draw_symmetric(self, limit: float) -> float:
        """Draw uniformly from `-limit` to `limit`."""
        return self.draw_uniform(-limit, limit)

    def draw_log_uniform(self, low: float, high: float) -> float:
        """Draw a value whose logarithm is uniform, as suits sizes and gains."""
        return float(low * (high / low) ** self.numpy.random())

    def draw_integer(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high`, both inclusive."""
        return int(self.numpy.integers(low, high + 1))

    def draw_angle(self) -> float:
        """Draw an angle from -pi to pi radians."""
        return self.draw_symmetric(np.pi)

    def draw_sign(self) -> int:
        """Draw 1 or -1."""
        return 1 if self.draw_bool(0.5) else -1

    def choose_item(self, options: Sequence[T]) -> T:
        """Return a uniformly drawn item of `options`."""
        return options[self.draw_integer(0, len(options) - 1)]

    def choose_weighted(self, weights: Mapping[T, float]) -> T:
        """Return a key of `weights`, with a probability proportional to its value."""
        cumulative_weights = np.cumsum(list(weights.values()))
        return list(weights)[
            int(
                np.searchsorted(
                    cumulative_weights, self.draw_uniform(0, cumulative_weights[-1]), "right"
                )
            )
        ]

    def draw_noise(
        self, shape: tuple[int, ...], feature_size: float, stretch: float = 1.0
    ) -> np.ndarray:
        """Draw (H, W) smooth noise of about unit variance.

        Its features are `feature_size` pixels high, and `stretch` times as wide."""
        height, width = shape[:2]
        coarse_shape = (int(height / feature_size) + 2, int(width / feature_size / stretch) + 2)
        coarse = self.numpy.standard_normal(coarse_shape, np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
