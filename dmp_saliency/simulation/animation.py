"""A GIF of the simulated cell, beside the node's overlay image."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dmp_saliency.io.atomic import write_atomically
from dmp_saliency.simulation.world import SPECTATOR, World

PANEL_SIZE = (400, 300)
FRAME_INTERVAL_S = 0.25
FRAME_MS, PAUSE_MS = 100, 700


class Animation:
    """Renders a frame every `FRAME_INTERVAL_S` of simulated time."""

    def __init__(self, world: World) -> None:
        self._world, self._next_frame_time = world, 0.0
        self._overlay: np.ndarray = np.zeros((*PANEL_SIZE[::-1], 3), np.uint8)
        self._frames: list[Image.Image] = []
        self._durations_ms: list[int] = []
        world.on_step = self._record_step

    def set_overlay(self, overlay: np.ndarray) -> None:
        """Show this RGB image in the right half from now on, and add a pause."""
        self._overlay = cv2.resize(overlay, PANEL_SIZE, interpolation=cv2.INTER_AREA)
        self._add_frame(PAUSE_MS)

    def save_gif(self, path: Path) -> None:
        """Write the GIF. With one palette for all frames, only what moves is stored."""
        palette = self._frames[0].quantize(200)
        first, *rest = (
            frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in self._frames
        )
        file = io.BytesIO()
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=self._durations_ms, loop=0
        )
        write_atomically(path, file.getvalue())

    def _record_step(self) -> None:
        if self._world.data.time >= self._next_frame_time:
            self._add_frame(FRAME_MS)

    def _add_frame(self, duration_ms: int) -> None:
        world = self._world
        scene = cv2.resize(
            world.renderer.render_color(world.data, SPECTATOR),
            PANEL_SIZE,
            interpolation=cv2.INTER_AREA,
        )
        self._frames.append(Image.fromarray(np.hstack([scene, self._overlay])))
        self._durations_ms.append(duration_ms)
        self._next_frame_time = world.data.time + FRAME_INTERVAL_S
