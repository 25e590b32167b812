"""Selects a bag's input topics from the settings, or by inference where those are the defaults."""

import logging
from pathlib import Path

from dmp_saliency.errors import InputError
from dmp_saliency.io.bag_reader import BagReader
from dmp_saliency.io.messages import DEPTH_ENCODINGS
from dmp_saliency.io.realsense_bag import find_realsense_topics, is_auxiliary_stream
from dmp_saliency.io.topics import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPES,
    STATIC_TF_SUFFIX,
    STATIC_TF_TOPIC,
    STRING_TYPE,
    TF_TOPIC,
    TF_TYPE,
    get_camera_info_topic,
    get_depth_info_topic,
    list_transport_topics,
)
from dmp_saliency.settings import Settings
from dmp_saliency.sync.pairing import COLOR, DEPTH

logger = logging.getLogger(__name__)


class BagTopics:
    """The topics to read from one bag. An optional topic that the bag lacks is None.

    Raises InputError if a required topic is absent or ambiguous.
    """

    def __init__(self, path: Path, reader: BagReader, settings: Settings) -> None:
        self._path, self._settings, self._message_types = path, settings, reader.message_types
        self.exclusion = self._find_topic(settings.exclusion_topic, *IMAGE_TYPES, is_required=True)
        streams_by_topic = _classify_image_topics(reader, self.exclusion)
        self.color = self._select_image_topic(streams_by_topic, COLOR, "color_topic")
        self.depth = self._select_image_topic(streams_by_topic, DEPTH, "depth_topic")

        self.realsense_color = find_realsense_topics(self.color, self._message_types)
        self.realsense_depth = find_realsense_topics(self.depth, self._message_types)
        color_info = get_camera_info_topic(self.color)
        depth_info = get_depth_info_topic(self.depth, self.color)
        if self.realsense_color and self.realsense_depth:
            color_info = self.realsense_color.camera_info
            depth_info = self.realsense_depth.camera_info
        self.color_info = self._find_topic(
            settings.camera_info_topic or color_info,
            CAMERA_INFO_TYPE,
            is_required=bool(settings.camera_info_topic),
        )
        self.depth_info = self._find_topic(depth_info or "", CAMERA_INFO_TYPE)

        self._tf_namespaces = {
            "/" + topic.lstrip("/").rpartition("/")[0]
            for topic in self._list_topics(TF_TYPE)
            if f"/{topic}".endswith((TF_TOPIC, STATIC_TF_TOPIC))
        }
        tf_names = self._select_tf_names()
        self.dynamic_tf = self._find_topics(tf_names, TF_TYPE)
        self.static_tf = self._find_topics([n + STATIC_TF_SUFFIX for n in tf_names], TF_TYPE)
        self.descriptions = self._select_description_topics(tf_names)

    def _select_image_topic(
        self, streams_by_topic: dict[str, str], stream: str, parameter: str
    ) -> str:
        configured_topic = getattr(self._settings, parameter)
        for name in list_transport_topics(configured_topic, stream):
            if (topic := self._find_topic(name, *IMAGE_TYPES)) in streams_by_topic:
                return str(topic)
        candidates = [
            topic
            for topic, topic_stream in streams_by_topic.items()
            if topic_stream == stream and not is_auxiliary_stream(topic)
        ]
        is_default = configured_topic == getattr(Settings(), parameter)
        if is_default and len(candidates) == 1:
            return candidates[0]
        problem = f"no images on {configured_topic}"
        if is_default:
            problem = f"{len(candidates)} {stream} topics"
        raise InputError(
            f"{self._path} has {problem}. Name one with --{parameter.replace('_', '-')}; "
            f"the candidates are: {', '.join(candidates or streams_by_topic) or 'none'}"
        )

    def _select_tf_names(self) -> list[str]:
        """Return the names of the /tf topics to use, each of which implies its static topic."""
        configured_name = self._settings.tf_topic
        if not configured_name:
            return []
        if f"/{configured_name.lstrip('/')}" != TF_TOPIC:
            if not self._find_topic(configured_name + STATIC_TF_SUFFIX, TF_TYPE):
                self._find_topic(configured_name, TF_TYPE, is_required=True)
            return [configured_name]
        namespaces = sorted(self._tf_namespaces - {"/"}, key=len)
        color_topic = f"/{self.color.lstrip('/')}"
        camera_namespaces = [name for name in namespaces if color_topic.startswith(f"{name}/")]
        global_topic_count = len(self._find_topics([TF_TOPIC, STATIC_TF_TOPIC], TF_TYPE))
        if camera_namespaces or (len(namespaces) == 1 and global_topic_count < 2):
            return [TF_TOPIC, (camera_namespaces or namespaces)[-1] + TF_TOPIC]
        if namespaces:
            # Robots in different namespaces have the same frame names, so they cannot be merged.
            message = (
                f"{self._path} has TF topics outside the camera's namespace. To use one, name it "
                f"with --tf-topic: {', '.join(sorted(name + TF_TOPIC for name in namespaces))}"
            )
            if self._settings.target_frame and not global_topic_count:
                raise InputError(message)
            logger.warning("%s", message)
        return [TF_TOPIC]

    def _select_description_topics(self, tf_names: list[str]) -> list[str]:
        configured_name = self._settings.robot_description_topic
        default_name = Settings().robot_description_topic
        if f"/{configured_name.lstrip('/')}" != default_name:
            topics = self._find_topics([configured_name], STRING_TYPE)
            if configured_name and not topics:
                logger.warning("%s has no %s, so no robot is filtered", self._path, configured_name)
            return topics
        used_namespaces = {"/" + name.lstrip("/").rpartition("/")[0] for name in tf_names}
        unused_prefixes = tuple(
            f"{name}/" for name in self._tf_namespaces - used_namespaces - {"/"}
        )
        return [
            topic
            for topic in self._list_topics(STRING_TYPE)
            if (name := f"/{topic.lstrip('/')}").endswith(default_name)
            and not name.startswith(unused_prefixes)
        ]

    def _list_topics(self, *message_types: str) -> list[str]:
        return [topic for topic, name in self._message_types.items() if name in message_types]

    def _find_topics(self, names: list[str], message_type: str) -> list[str]:
        return [topic for name in names if (topic := self._find_topic(name, message_type))]

    def _find_topic(self, name: str, *message_types: str, is_required: bool = False) -> str | None:
        """Return the bag's spelling of `name`, which may differ in its leading slash."""
        if not name:
            return None
        candidates = self._list_topics(*message_types)
        topic = next((t for t in candidates if t.lstrip("/") == name.lstrip("/")), None)
        if topic is None and is_required:
            raise InputError(
                f"{self._path} has no {name}; it has: {', '.join(candidates) or 'none'}"
            )
        return topic


def _classify_image_topics(reader: BagReader, ignored_topic: str | None) -> dict[str, str]:
    """Return COLOR or DEPTH for each image topic, from the encoding of its first message."""
    streams_by_topic = {}
    for topic, message_type in sorted(reader.message_types.items()):
        if message_type not in IMAGE_TYPES or topic == ignored_topic:
            continue
        if (message := reader.read_first_message(topic)) is not None:
            encoding = message.format if hasattr(message, "format") else message.encoding
            is_depth = encoding.startswith(tuple(DEPTH_ENCODINGS)) or "compressedDepth" in encoding
            streams_by_topic[topic] = DEPTH if is_depth else COLOR
    return streams_by_topic
