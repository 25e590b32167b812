"""Renders numbered scenes into a directory of frames."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.io.images import write_image
from dmp_saliency.synthesis import sensors
from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import lighting
from dmp_training.scenes.assets import Assets
from dmp_training.scenes.camera_effects import (
    apply_color_effects,
    compress_highlights,
    limit_depth_range,
)
from dmp_training.scenes.compose import compose_scene
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.parts import DISTRACTOR_ID, Camera

ASPECT_WEIGHTS = {4 / 3: 6, 16 / 9: 3, 5 / 4: 0.7, 3 / 4: 0.5}
PIXEL_COUNT = 480 * 360  # a little above the network's input, which leaves a margin for cropping
REALISTIC_PROBABILITY = 0.75  # trades resemblance to real cells against variety; see Palette


class Scene(NamedTuple):
    """One rendered frame and its labels."""

    color: np.ndarray
    depth: np.ndarray
    instances: np.ndarray
    distractor_mask: np.ndarray
    camera: Camera


def render_scene(
    seed: int, index: int, assets: Assets, size: tuple[int, int] | None = None
) -> Scene:
    """Render a scene that depends on the arguments alone. `size` is width and height in pixels."""
    rng = Rng(seed, index)
    aspect_ratio = rng.choose_weighted(ASPECT_WEIGHTS)
    default_height = np.sqrt(PIXEL_COUNT / aspect_ratio)
    width, height = size or (round(default_height * aspect_ratio), round(default_height))
    palette = Palette(rng, assets, is_realistic=rng.draw_bool(REALISTIC_PROBABILITY))
    parts, camera = compose_scene(palette, width, height)
    lamps, ambient = lighting.sample_lighting(rng, camera, palette.panorama)
    view = lighting.render_view(rng, parts, camera, lamps, ambient)
    distractor_mask = view.instances == DISTRACTOR_ID
    instances = view.instances * ~distractor_mask
    view.radiance = compress_highlights(rng, view.radiance)
    color = apply_color_effects(rng, sensors.simulate_color_camera(rng, view))
    depth = sensors.simulate_depth_camera(rng, view, camera.focal)
    depth = limit_depth_range(rng, depth, instances > 0)
    return Scene(color, depth, instances, distractor_mask, camera)


def _write_scene(
    output_directory: Path, seed: int, assets: Assets, size: tuple[int, int] | None, index: int
) -> None:
    cv2.setNumThreads(1)
    name = f"{seed}_{index:06d}"
    if (output_directory / "RGB" / f"{name}.jpg").exists():
        return
    scene = render_scene(seed, index, assets, size)
    write_image(output_directory / "depth" / f"{name}.png", scene.depth)
    write_image(output_directory / "GT" / f"{name}.png", scene.instances > 0)
    write_image(output_directory / "instances" / f"{name}.png", scene.instances)
    if scene.distractor_mask.any():
        write_image(output_directory / "never" / f"{name}.png", scene.distractor_mask)
    # Written last, so that a frame with a color image is complete.
    write_image(output_directory / "RGB" / f"{name}.jpg", scene.color)


def render_dataset(
    output_directory: Path,
    count: int,
    seed: int,
    assets: Assets,
    size: tuple[int, int] | None,
    workers: int,
) -> Iterator[None]:
    """Write `count` scenes, and yield after each. Existing ones are kept, so a run can resume."""
    write = partial(_write_scene, output_directory, seed, assets, size)
    if workers == 1:
        yield from map(write, range(count))
        return
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        yield from pool.map(write, range(count), chunksize=max(1, min(200, count // workers)))
