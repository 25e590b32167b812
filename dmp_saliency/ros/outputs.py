"""The node's publishers. Each output is computed only while it has a subscriber."""

import copy
from contextlib import suppress
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from dmp_saliency.outputs.images import SEGMENTATION_IMAGES
from dmp_saliency.outputs.messages import TOPICS
from dmp_saliency.results import Analysis, Segmentation
from dmp_saliency.ros.conversions import build_image_message, build_message, import_message_class

# The default QoS is reliable, which serves reliable and best-effort subscribers alike.
QUEUE_DEPTH = 5
MESSAGE_CLASSES: dict[str, Any] = {"camera_info": CameraInfo}
"""The message class of each output, by name. Without vision_msgs there is no `detections`."""
for _name, _topic in TOPICS.items():
    with suppress(ImportError):
        MESSAGE_CLASSES[_name] = import_message_class(_topic.message_type)


class OutputPublishers:
    """One publisher for each output, under the node's name."""

    def __init__(self, node: Node) -> None:
        self._publishers = {
            name: node.create_publisher(message_class, f"~/{name}", QUEUE_DEPTH)
            for name, message_class in MESSAGE_CLASSES.items()
        }

    def get_subscribed_names(self) -> list[str]:
        """Return the names of the outputs that have a subscriber."""
        return [
            name
            for name, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        ]

    def publish_segmentation(self, segmentation: Segmentation, header: Header) -> None:
        """Publish the outputs that do not depend on the objects."""
        for name in self.get_subscribed_names():
            if name in SEGMENTATION_IMAGES:
                image = SEGMENTATION_IMAGES[name](segmentation)
                self._publishers[name].publish(build_image_message(image, header))

    def publish_analysis(
        self, names: list[str], analysis: Analysis, header: Header, camera_info: CameraInfo | None
    ) -> str | None:
        """Publish the other outputs among `names`. Returns the cause if one was withheld."""
        geometry_error = None
        for name in names:
            if name in SEGMENTATION_IMAGES:
                continue
            if name == "camera_info":
                if intrinsics_error := analysis.observation.intrinsics_error:
                    geometry_error = intrinsics_error
                else:
                    restamped_info: Any = copy.copy(camera_info)
                    restamped_info.header = header
                    self._publishers[name].publish(restamped_info)
            elif TOPICS[name].is_3d and analysis.why_no_3d:
                geometry_error = analysis.why_no_3d
            elif fields := TOPICS[name].build_fields(analysis):
                self._publishers[name].publish(build_message(TOPICS[name].message_type, fields))
        return geometry_error
