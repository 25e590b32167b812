"""Renders a sample bag for the demo: `python -m dmp_training.scenes.sample TEXTURES OUTPUT`."""

import sys
from pathlib import Path

import cv2
import numpy as np

from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.images import write_image
from dmp_saliency.io.messages import (
    COMPRESSED_DEPTH_HEADER,
    make_camera_info_fields,
    make_header_fields,
)
from dmp_saliency.io.topics import CAMERA_INFO_TYPE, COMPRESSED_TYPE, get_camera_info_topic
from dmp_saliency.settings import Settings
from dmp_training.scenes.assets import Assets
from dmp_training.scenes.render import Scene, render_scene

# No recipe trains on this seed.
SEED, FRAME_COUNT = 9000, 10
START_STAMP_NS, PERIOD_NS = 1_700_000_000 * 10**9, 33_333_333


def write_sample(textures: Path, output_directory: Path) -> None:
    """Write a bag and its labels into `output_directory`."""
    assets = Assets.from_directories(textures)
    with BagWriter(output_directory / "bag") as bag:
        for index in range(FRAME_COUNT):
            scene = render_scene(SEED, index, assets, (640, 480))
            stamp = START_STAMP_NS + index * PERIOD_NS
            _add_scene_messages(bag, scene, stamp)
            write_image(output_directory / "GT" / f"{stamp}.png", scene.instances > 0)


def _add_scene_messages(bag: BagWriter, scene: Scene, stamp: int) -> None:
    settings, header = Settings(), make_header_fields(stamp, "camera")
    intrinsics = Intrinsics(640, 480, scene.camera.focal, scene.camera.focal, 319.5, 239.5)
    info_fields = {"header": header, **make_camera_info_fields(intrinsics)}
    bag.add_message(
        get_camera_info_topic(settings.color_topic), CAMERA_INFO_TYPE, stamp, info_fields
    )

    jpeg = cv2.imencode(".jpg", scene.color[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 88))[1]
    color_fields = {"header": header, "format": "rgb8; jpeg compressed bgr8", "data": jpeg.ravel()}
    bag.add_message(f"{settings.color_topic}/compressed", COMPRESSED_TYPE, stamp, color_fields)

    png = cv2.imencode(".png", scene.depth, (cv2.IMWRITE_PNG_COMPRESSION, 9))[1]
    depth_data = np.append(np.zeros(COMPRESSED_DEPTH_HEADER.size, np.uint8), png)
    depth_fields = {"header": header, "format": "16UC1; compressedDepth png", "data": depth_data}
    bag.add_message(f"{settings.depth_topic}/compressedDepth", COMPRESSED_TYPE, stamp, depth_fields)


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]), Path(sys.argv[2]))
