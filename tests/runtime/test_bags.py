import os

import numpy as np
import pytest
import yaml
from rosbags.convert import convert
from rosbags.typesys import Stores, get_typestore
from support import FRAME_PERIOD_NS, load_nonempty_sample_frames, write_bag, write_image_message

from dmp_saliency import InputError, Settings
from dmp_saliency.io.bag_reader import open_reader
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.messages import (
    decode_color,
    decode_depth,
    make_header_fields,
    make_image_fields,
)
from dmp_saliency.io.recording import open_recording
from dmp_saliency.io.topics import IMAGE_TYPE

FRAMES = load_nonempty_sample_frames()[1:4]


def assert_recording_matches_frames(path, settings=None):
    for actual, expected in zip(open_recording(path, settings or Settings()), FRAMES, strict=True):
        assert actual.name == expected.name
        assert np.array_equal(actual.color, expected.color)
        assert np.array_equal(actual.depth, expected.depth)


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path / "bag", FRAMES)


def test_bag_directory_and_single_mcap_file_are_read(bag):
    assert_recording_matches_frames(bag)
    assert_recording_matches_frames(bag / "bag.mcap")


@pytest.mark.parametrize(
    ("name", "storage", "version", "compression"),
    [
        ("ros1.bag", "sqlite3", 8, None),
        ("db", "sqlite3", 8, None),
        ("db", "sqlite3", 9, "file"),
        ("m", "mcap", 9, "message"),
    ],
)
def test_other_storage_formats_are_read(bag, tmp_path, name, storage, version, compression):
    store = get_typestore(Stores.ROS2_HUMBLE)
    compression_options = (compression and "zstd", compression or "file")
    convert(
        [bag], tmp_path / name, storage, version, *compression_options, store, None, [], [], [], []
    )
    assert_recording_matches_frames(tmp_path / name)


def test_split_bag_is_read_in_order(tmp_path):
    bag_directory = write_bag(tmp_path / "split", FRAMES)
    for name, frames in ("a", FRAMES[:2]), ("b", FRAMES[2:]):
        (write_bag(tmp_path / name, frames) / f"{name}.mcap").rename(bag_directory / f"{name}.mcap")
    (bag_directory / "split.mcap").unlink()
    metadata = yaml.safe_load((bag_directory / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"] = ["a.mcap", "b.mcap"]
    (bag_directory / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert_recording_matches_frames(bag_directory)


def test_ambiguous_topics_are_listed_and_can_be_selected(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        for frame in FRAMES:
            for topic, image in ("/a", frame.color[::-1]), ("/b", frame.color), ("/d", frame.depth):
                write_image_message(writer, topic, frame.stamp, "camera", image)
    with pytest.raises(InputError, match=r"--color-topic.*/a, /b"):
        open_recording(tmp_path / "bag", Settings())
    with pytest.raises(InputError, match="no images on /c"):
        open_recording(tmp_path / "bag", Settings(color_topic="/c"))
    assert_recording_matches_frames(tmp_path / "bag", Settings(color_topic="/b"))


def test_pairing_failure_reports_the_stamp_skew(tmp_path):
    path = write_bag(tmp_path / "bag", FRAMES, skew=FRAME_PERIOD_NS // 2)
    with pytest.raises(InputError, match="17 ms apart"):
        list(open_recording(path, Settings()))


def test_truncated_bag_is_rejected(bag):
    os.truncate(bag / "bag.mcap", (bag / "bag.mcap").stat().st_size // 2)
    with pytest.raises(InputError, match="cut off"):
        list(open_recording(bag, Settings()))
    (bag / "metadata.yaml").unlink()
    with pytest.raises(InputError, match="ros2 bag reindex"):
        open_recording(bag, Settings())


def test_reindexed_bag_and_zstd_files_without_metadata_are_read(bag, tmp_path):
    store = get_typestore(Stores.ROS2_HUMBLE)
    convert([bag], tmp_path / "z", "sqlite3", 9, "zstd", "file", store, None, [], [], [], [])
    (tmp_path / "z/metadata.yaml").unlink()
    assert_recording_matches_frames(tmp_path / "z")
    text = (bag / "metadata.yaml").read_text()
    (bag / "metadata.yaml").write_text(text.replace("identifier: mcap", "identifier: ''"))
    assert_recording_matches_frames(bag)


def test_unrelated_topic_with_invalid_definition_is_ignored(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        event = writer.add_connection(
            "/s/_service_event", "x/srv/S_Event", msgdef="a b\n---\n?", rihs01="RIHS01_" + "0" * 64
        )
        writer.write(event, 1, b"\0\1\0\0")
        for frame in FRAMES:
            write_image_message(writer, "/c", frame.stamp, "camera", frame.color)
            write_image_message(writer, "/d", frame.stamp, "camera", frame.depth)
    assert_recording_matches_frames(tmp_path / "bag")


def replay_with_stamps(path, color_stamp, depth_stamp, depth_delay=0, **settings):
    """Write and read 60 frames, recorded at their nominal stamps, whose pixels equal the index."""
    with BagWriter(path) as writer:
        for index in range(60):
            for topic, stamp, delay, image in (
                ("/c", color_stamp(index), 0, np.full((6, 8, 3), index, np.uint8)),
                ("/d", depth_stamp(index), depth_delay, np.full((6, 8), index, np.uint16)),
            ):
                fields = {"header": make_header_fields(stamp, "camera"), **make_image_fields(image)}
                writer.add_message(topic, IMAGE_TYPE, get_nominal_stamp(index) + delay, fields)
    return list(open_recording(path, Settings(**settings)))


def get_nominal_stamp(index):
    return 1_700_000_000 * 10**9 + index * FRAME_PERIOD_NS


def test_stamp_offset_is_reported_and_depth_latency_is_accepted(tmp_path):
    with pytest.raises(InputError, match="stamps are 700 ms off"):
        replay_with_stamps(
            tmp_path / "ahead", get_nominal_stamp, lambda index: get_nominal_stamp(index + 21)
        )
    assert (
        len(
            replay_with_stamps(
                tmp_path / "t",
                get_nominal_stamp,
                lambda index: get_nominal_stamp(index + 21),
                trust_stamps=True,
            )
        )
        == 39
    )
    frames = replay_with_stamps(
        tmp_path / "slow", get_nominal_stamp, get_nominal_stamp, depth_delay=21 * FRAME_PERIOD_NS
    )
    assert [(frame.color.max(), frame.depth.max()) for frame in frames] == [
        (index, index) for index in range(60)
    ]


def test_frames_that_stop_pairing_yield_an_invalid_frame(tmp_path):
    *valid_frames, invalid_frame = replay_with_stamps(
        tmp_path / "a",
        get_nominal_stamp,
        lambda index: get_nominal_stamp(index + 150 * (index > 2)),
    )
    assert len(valid_frames) == 3
    assert "stamps" in invalid_frame.cause
    assert (
        "stamps are zero"
        in replay_with_stamps(tmp_path / "b", lambda index: 0, lambda index: 0)[-1].cause
    )


def test_compressed_transports_of_a_real_bag_match_its_raw_images(shared):
    messages = {}
    for name in "raw", "compressed", "compressedDepth":
        with open_reader(shared / "bags" / f"{name}.bag") as reader:
            messages |= {
                topic: message for topic, _, message in reader.read_messages(reader.message_types)
            }
    depth, color = "/spot/depth/frontleft/image", "/spot/camera/hand_color/image"
    for transport in "/compressed", "/compressedDepth":
        assert np.array_equal(
            decode_depth(messages[depth + transport]), decode_depth(messages[depth])
        )
    raw, lossy = (decode_color(messages[color + t]).astype(int) for t in ("", "/compressed"))
    assert np.abs(raw - lossy).mean() < min(6, np.abs(raw - lossy[..., ::-1]).mean())


def test_bag_written_by_humble_is_read(shared):
    with open_reader(shared / "bags/rosbag2_humble_sqlite") as reader:
        stamps = [
            message.header.stamp for *_, message in reader.read_messages(reader.message_types)
        ]
        assert len(stamps) == sum(reader.message_counts.values()) > 0
