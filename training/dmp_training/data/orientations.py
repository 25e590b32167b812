"""Copies labelled frames in all eight orientations, so that a small set gives steadier scores."""

from itertools import product
from pathlib import Path

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.io.atomic import is_empty_directory, stage_directory
from dmp_saliency.io.images import write_image
from dmp_training.config.recipe import Source
from dmp_training.data.sources import list_examples

SUBDIRECTORIES = ("RGB", "depth", "GT", "instances", "ignore", "never")
"""One for each field of `ExampleImages`."""


def write_orientations(input_directory: Path, output_directory: Path) -> int:
    """Write each frame in four rotations, plain and mirrored, and return the number written.

    The copies are lossless PNG files, with depth in millimetres and without intrinsics.
    """
    if not is_empty_directory(output_directory):
        raise InputError(f"{output_directory} is not empty: choose another --out, or remove it")
    examples = list_examples(Source(path=input_directory), Path())
    orientations = list(product(range(4), (False, True)))
    with stage_directory(output_directory) as staging_directory:
        for example in examples:
            images = example.read_images()
            images = images._replace(
                depth=(images.depth * 1000).round().clip(0, 65535).astype(np.uint16),
                instances=None if images.instances is None else _compact_ids(images.instances),
            )
            for turn_count, is_mirrored in orientations:
                # The orientation comes first, so that consecutive frames are different scenes.
                name = f"r{90 * turn_count:03d}{'m' * is_mirrored}_{example.files.name}.png"
                for subdirectory, image in zip(SUBDIRECTORIES, images, strict=True):
                    if image is not None:
                        oriented = np.rot90(image[:, ::-1] if is_mirrored else image, turn_count)
                        write_image(staging_directory / subdirectory / name, oriented.copy())
    return len(examples) * len(orientations)


def _compact_ids(instances: np.ndarray) -> np.ndarray:
    """Renumber the instances into uint16, since colour-coded ids have 24 bits."""
    return np.searchsorted(np.union1d(instances, [0]), instances).astype(np.uint16)
