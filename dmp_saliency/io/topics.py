"""The naming conventions of image_transport and of the camera drivers."""

import re

from dmp_saliency.sync.pairing import DEPTH

IMAGE_TYPE, COMPRESSED_TYPE = IMAGE_TYPES = (
    "sensor_msgs/msg/Image",
    "sensor_msgs/msg/CompressedImage",
)
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
STRING_TYPE, TF_TYPE = "std_msgs/msg/String", "tf2_msgs/msg/TFMessage"
TF_TOPIC, STATIC_TF_TOPIC = "/tf", "/tf_static"
STATIC_TF_SUFFIX = "_static"
FALLBACK_SUFFIXES = {
    # A RealSense D405, up to driver 4.56.
    "/color/image_raw": "/color/image_rect_raw",
    # A RealSense without align_depth.enable, which is the driver's default.
    "/aligned_depth_to_color/image_raw": "/depth/image_rect_raw",
}
REGISTERED_TOPIC_PATTERN = re.compile(r"[/_](aligned|registered|depth_to_(rgb|color))([/_]|$)")


def list_transport_topics(topic: str, stream: str) -> list[str]:
    """Return the topics that can supply the images of `topic`, in order of preference."""
    base_topics = [topic] + [
        topic.removesuffix(suffix) + fallback
        for suffix, fallback in FALLBACK_SUFFIXES.items()
        if topic.endswith(suffix)
    ]
    transports = ("", "/compressedDepth", "/compressed") if stream == DEPTH else ("", "/compressed")
    return [base_topic + transport for base_topic in base_topics for transport in transports]


def get_camera_info_topic(image_topic: str) -> str:
    """Return the camera info topic in the namespace of `image_topic`."""
    base_topic = image_topic.removesuffix("/compressed").removesuffix("/compressedDepth")
    namespace, slash, _ = base_topic.rpartition("/")
    return f"{namespace}{slash}camera_info"


def get_depth_info_topic(depth_topic: str, color_topic: str) -> str | None:
    """Return the topic of depth's own camera info; None if its name shows that it is registered."""
    info_topic = get_camera_info_topic(depth_topic)
    is_shared = info_topic == get_camera_info_topic(color_topic)
    return None if is_shared or REGISTERED_TOPIC_PATTERN.search(depth_topic) else info_topic
