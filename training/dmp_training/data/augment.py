"""Converts one example into the network's inputs and labels, with or without augmentation."""

from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.inference.resizing import resize_color, resize_depth
from dmp_saliency.synthesis.rng import Rng
from dmp_training.config.recipe import Augmentation, Size
from dmp_training.data.depth_augmentation import degrade_depth, synthesize_depth
from dmp_training.data.sources import Example, ExampleImages

MAX_INSTANCE_COUNT = 40
"""Objects per frame in the instance losses, whose cost is proportional to it."""
SMALL_AREA_FRACTION = 0.02
"""Of the image. Smaller objects get a loss weight above 1."""
CONTACT_KERNEL = np.ones((5, 5), np.uint8)
"""Objects within this window touch. A larger one gives thicker boundaries that erase thin parts."""


class Sample(NamedTuple):
    """One frame as (channels, H, W) arrays, in small dtypes as it is copied between processes."""

    color: np.ndarray
    """uint8 RGB."""
    depth: np.ndarray
    """float32 in any unit, 0 where invalid."""
    coverage: np.ndarray
    """uint8: the part of each pixel that objects cover, in 0..255."""
    weight: np.ndarray
    """float16: each pixel's weight in the mask loss, 0 where it is unlabelled."""
    instances: np.ndarray
    """uint8 in 0..MAX_INSTANCE_COUNT. 0 is background, or an object without an instance label."""
    contact: np.ndarray
    """bool: where two instances touch."""
    near_instance: np.ndarray
    """bool: on or beside an instance, where `contact` is known."""
    distractor: np.ndarray
    """bool: robots and people."""
    has_distractor_labels: np.ndarray
    """bool (1, 1, 1)."""
    is_replay: np.ndarray
    """bool (1, 1, 1): the source's `replay`."""


def make_evaluation_sample(example: Example, size: Size) -> Sample:
    """Return the example resized exactly as the runtime does."""
    color, depth, mask, *labels = example.read_images()
    images = ExampleImages(
        resize_color(color, size),
        resize_depth(depth, size),
        cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA),
        *(
            None if label is None else resize_depth(label.astype(np.float32), size)
            for label in labels
        ),
    )
    return _assemble_sample(example, images, _compute_label_validity(example, images))


def make_training_sample(
    example: Example, size: Size, settings: Augmentation, rng: Rng, view_rng: Rng | None = None
) -> Sample:
    """Return the augmented example. `view_rng`, if given, draws every change that alters colour."""
    images = _transform_images(example.read_images(), size, settings, view_rng or rng)
    weight = _compute_label_validity(example, images)
    if images.instances is not None and settings.small_object_weight > 1:
        weight *= _compute_small_object_weights(images.instances, settings.small_object_weight)
    if images.distractor is not None:
        weight *= 1 + (settings.never_weight - 1) * images.distractor
    depth = images.depth
    if not example.files.depth and rng.draw_bool(settings.imagine_depth):
        subject = images.mask if images.distractor is None else images.mask + images.distractor
        depth = synthesize_depth(subject > 0.5, rng)
    images = images._replace(depth=degrade_depth(depth, settings, rng))
    return _assemble_sample(example, images, weight)


def _transform_images(
    images: ExampleImages, size: Size, settings: Augmentation, rng: Rng
) -> ExampleImages:
    """Crop and rotate all the images alike. The mask becomes each pixel's coverage in 0..1."""
    if rng.draw_bool(settings.quarter_turns):
        turn_count = rng.draw_integer(1, 3)
        images = ExampleImages._make(
            None if image is None else np.rot90(image, turn_count).copy() for image in images
        )
    color, depth, mask, *labels = images
    transform = _draw_crop_transform(mask.shape, size, settings, rng)

    def warp_image(image: np.ndarray, interpolation: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    # Interpolation alone would alias at large downsampling factors.
    blur_size = round(abs(transform[0, 0]) * rng.draw_uniform(0.7, 1.1)) | 1
    if blur_size > 1:
        color = cv2.GaussianBlur(color, (blur_size, blur_size), 0.25 * blur_size)
    return ExampleImages(
        _jitter_color(warp_image(color, cv2.INTER_LINEAR), settings.color_jitter, rng),
        warp_image(depth, cv2.INTER_NEAREST),
        warp_image(mask.astype(np.float32), cv2.INTER_LINEAR),
        *(
            None if label is None else warp_image(label.astype(np.float32), cv2.INTER_NEAREST)
            for label in labels
        ),
    )


def _draw_crop_transform(
    shape: tuple[int, ...], size: Size, settings: Augmentation, rng: Rng
) -> np.ndarray:
    """Return the affine map from output to source pixels: a crop, a flip and a small rotation."""
    source_size, output_size = np.array(shape[::-1]), np.array(size)
    zoom = 1 - (1 - settings.smallest_crop) * rng.draw_uniform(0, 1) ** 1.5
    aspect_jitter = np.exp(rng.numpy.uniform(-0.1, 0.1, 2) * (zoom < 1))
    crop_size = source_size * np.minimum(zoom * aspect_jitter, 1)
    centre = (source_size - 1) / 2 + (source_size - crop_size) * rng.numpy.uniform(-0.5, 0.5, 2)
    degrees = rng.draw_symmetric(settings.rotation_degrees) * rng.draw_bool(0.4)
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    linear = rotation * (crop_size / output_size * (rng.draw_sign(), 1))
    return np.column_stack([linear, centre - linear @ (output_size - 1) / 2])


def _jitter_color(color: np.ndarray, strength: float, rng: Rng) -> np.ndarray:
    if strength == 0:
        return color
    saturation = rng.draw_log_uniform(0.6, 1.4) ** strength * (not rng.draw_bool(0.03 * strength))
    mixing_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    mixing_matrix += rng.numpy.normal(0, 0.03 * strength, (3, 3))
    mixing_matrix *= rng.draw_log_uniform(0.75, 1.3) ** strength
    gamma = rng.draw_log_uniform(0.7, 1.4) ** strength
    tone_curve = (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8)
    color = cv2.LUT(cv2.transform(color, mixing_matrix), tone_curve)
    if rng.draw_bool(0.3 * strength):
        # Cameras sharpen and lenses blur.
        sharpening = rng.draw_uniform(-0.8, 1)
        color = cv2.addWeighted(color, 1 + sharpening, cv2.blur(color, (3, 3)), -sharpening, 0)
    return color


def _compute_label_validity(example: Example, images: ExampleImages) -> np.ndarray:
    """Return float32 (H, W): 1 where a pixel is labelled, and 0 elsewhere."""
    validity = np.ones_like(images.mask) if images.ignore is None else 1 - images.ignore
    if example.source.labels_need_depth:
        # A depth hole in or beside an object is unlabelled rather than background.
        near_object = cv2.dilate(images.mask, CONTACT_KERNEL, iterations=4) > 0
        validity[(images.depth == 0) & near_object] = 0
    return validity


def _compute_small_object_weights(instances: np.ndarray, max_weight: float) -> np.ndarray:
    """Return weights above 1 on and around small objects, which a per-pixel loss neglects."""
    ids, areas = _count_instance_pixels(instances)
    weights = np.sqrt(SMALL_AREA_FRACTION * ids.size / areas.clip(1)).clip(1, max_weight)
    return cv2.dilate(weights.astype(np.float32).take(ids), CONTACT_KERNEL)


def _count_instance_pixels(instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids as small integers, and each one's area. Colour-coded ids have 24 bits."""
    ids = instances.astype(np.intp)
    if ids.max() > np.iinfo(np.uint16).max:
        ids = np.searchsorted(np.union1d(ids, [0]), ids)
    return ids, np.bincount(ids.ravel())


def _renumber_instances(instances: np.ndarray) -> np.ndarray:
    """Return uint8 ids in 1..MAX_INSTANCE_COUNT for the largest objects, and 0 elsewhere."""
    ids, areas = _count_instance_pixels(instances)
    largest = 1 + np.argsort(-areas[1:], kind="stable")[:MAX_INSTANCE_COUNT]
    new_ids = np.zeros(len(areas), np.uint8)
    new_ids[largest] = 1 + np.arange(len(largest))
    return new_ids.take(ids)


def _assemble_sample(example: Example, images: ExampleImages, weight: np.ndarray) -> Sample:
    empty = np.zeros(images.mask.shape, bool)
    instances, contact, near_instance = empty.view(np.uint8), empty, empty
    if (ids := images.instances) is not None:
        lowest_id = cv2.erode(np.where(ids > 0, ids, np.float32(1e9)), CONTACT_KERNEL)
        highest_id = cv2.dilate(ids, CONTACT_KERNEL)
        instances = _renumber_instances(ids)
        contact, near_instance = highest_id > lowest_id, highest_id > 0
    return Sample(
        color=images.color.transpose(2, 0, 1),
        depth=images.depth[None],
        coverage=cv2.convertScaleAbs(images.mask, alpha=255)[None],
        weight=weight.astype(np.float16)[None],
        instances=instances[None],
        contact=contact[None],
        near_instance=near_instance[None],
        distractor=(empty if images.distractor is None else images.distractor > 0)[None],
        has_distractor_labels=np.full((1, 1, 1), images.distractor is not None),
        is_replay=np.full((1, 1, 1), example.source.replay),
    )
