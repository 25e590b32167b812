"""The TF buffer against the documented behaviour of tf2, and against tf2 where it is installed."""

import json
import subprocess
import tracemalloc

import numpy as np
import pytest
from support import FRAME_PERIOD_NS, create_rotation

from dmp_saliency.geometry.transforms import (
    convert_matrix_to_quaternion,
    convert_quaternion_to_matrix,
    make_transform,
)
from dmp_saliency.io.bag_reader import load_typestore
from dmp_saliency.ros.tf_decimation import decimate_tf_messages
from dmp_saliency.sync.transform_buffer import TransformBuffer
from dmp_saliency.sync.transform_history import DataPendingError, TransformError

SECOND_NS, MILLISECOND_NS = 10**9, 10**6
SYSTEM_PYTHON = "/usr/bin/python3"
TF2_SCRIPT = """
import json, sys
import rospy, tf2_py
from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
transforms, queries = json.load(sys.stdin)
buffer, results = tf2_py.BufferCore(), []
for parent, child, stamp, value in transforms:
    message = TransformStamped(child_frame_id=child)
    message.header.frame_id, message.header.stamp = parent, rospy.Time(0, stamp)
    message.transform.translation = Vector3(*value[:3])
    message.transform.rotation = Quaternion(*value[3:])
    buffer.set_transform(message, "test")
for target, source, stamp in queries:
    try:
        pose = buffer.lookup_transform_core(target, source, rospy.Time(0, stamp)).transform
        t, q = pose.translation, pose.rotation
        results.append([t.x, t.y, t.z, q.x, q.y, q.z, q.w])
    except tf2_py.TransformException:
        results.append(None)
print(json.dumps(results))
"""


def make_value(x, yaw=0.0):
    return (x, 0, 0, 0, 0, np.sin(yaw / 2), np.cos(yaw / 2))


def lookup_x(buffer, seconds, target="base", source="camera"):
    return buffer.lookup_transform(target, source, round(seconds * SECOND_NS))[0, 3]


def publish_periodically(buffer, start_s, end_s, *publishers):
    """Add 50 Hz transforms of 'camera'. Each publisher is a parent, an x and a stamp offset."""
    for stamp in range(start_s * SECOND_NS, end_s * SECOND_NS + 1, 20 * MILLISECOND_NS):
        for parent, x, offset_ns in publishers:
            buffer.add_transform(parent, "camera", stamp + offset_ns, make_value(x))


@pytest.fixture
def buffer():
    buffer = TransformBuffer()
    buffer.add_transform("/base", "arm", 10 * SECOND_NS, make_value(1, 3.0))
    buffer.add_transform("base", "arm", 11 * SECOND_NS, make_value(3, -3.0))
    buffer.add_transform("arm", "camera", 0, make_value(0.5), is_static=True)
    buffer.add_transform("arm", "tool", 0, make_value(0, np.pi / 2), is_static=True)
    return buffer


@pytest.mark.parametrize("vector", [(0, 0, 0), (np.pi, 0, 0), (0.3, -2, 1), (0, 2.221, 2.221)])
def test_quaternions_round_trip(vector):
    quaternion = convert_matrix_to_quaternion(create_rotation(*vector))
    assert quaternion[3] >= 0
    assert np.allclose(convert_quaternion_to_matrix(quaternion), create_rotation(*vector))


def test_interpolation_follows_the_shortest_arc(buffer):
    stamp = int(10.5 * SECOND_NS)
    pose = buffer.lookup_transform("base", "camera", stamp)
    assert np.allclose(pose, make_transform(create_rotation(z=np.pi), (1.5, 0, 0)))
    assert np.allclose(buffer.lookup_transform("camera", "base", stamp) @ pose, np.eye(4))


def test_lookup_never_extrapolates(buffer):
    assert lookup_x(buffer, 11, source="arm") == 3
    with pytest.raises(DataPendingError, match=r"'arm' to 'base' is older .* by 0\.001 s"):
        lookup_x(buffer, 11.001)
    with pytest.raises(TransformError, match="newer than the image"):
        lookup_x(buffer, 9)


def test_transforms_above_the_common_ancestor_are_not_needed(buffer):
    pose = buffer.lookup_transform("tool", "camera", 999 * SECOND_NS)
    assert np.allclose(pose[:3, 3], (0, -0.5, 0))


def test_late_samples_are_inserted_and_old_samples_expire():
    buffer = TransformBuffer()
    publish_periodically(buffer, 100, 112, ("base", 1, 0))
    buffer.add_transform("base", "camera", 105_010 * MILLISECOND_NS, make_value(9))
    assert [lookup_x(buffer, seconds) for seconds in (105.015, 112)] == pytest.approx([5, 1])
    with pytest.raises(TransformError, match="newer than the image"):
        lookup_x(buffer, 100.5)


@pytest.mark.parametrize("outlier_s", [0, 50, 99, 130, 4000])
def test_one_wrong_stamp_neither_discards_nor_extends_the_history(outlier_s):
    buffer = TransformBuffer()
    publish_periodically(buffer, 100, 102, ("base", 1, 0))
    buffer.add_transform("base", "camera", outlier_s * SECOND_NS, make_value(7))
    assert lookup_x(buffer, 101.01) == pytest.approx(1)
    publish_periodically(buffer, 102, 103, ("base", 1, 0))
    assert lookup_x(buffer, 100.5) == lookup_x(buffer, 103) == pytest.approx(1)
    with pytest.raises(DataPendingError):
        lookup_x(buffer, 103.1)


def test_publisher_with_only_zero_stamps_is_named():
    buffer = TransformBuffer()
    buffer.add_transform("base", "camera", 0, make_value(1))
    with pytest.raises(TransformError, match="has stamp 0"):
        lookup_x(buffer, 100)


def test_time_jump_keeps_only_the_samples_that_arrived_after_it():
    buffer = TransformBuffer()
    publish_periodically(buffer, 1, 5, ("base", 1, 0))
    for milliseconds in 1005, 1045:
        buffer.add_transform("base", "camera", milliseconds * MILLISECOND_NS, make_value(1.1))
    buffer.discard_after(1500 * MILLISECOND_NS)
    assert lookup_x(buffer, 1.02) == pytest.approx(1.1)
    with pytest.raises(DataPendingError):
        lookup_x(buffer, 1.1)


def test_reparenting_keeps_the_earlier_samples():
    buffer = TransformBuffer()
    buffer.add_transform("base", "gripper", 0, make_value(5), is_static=True)
    for start_s, parent in (100, "base"), (102, "gripper"), (104, "base"):
        publish_periodically(buffer, start_s, start_s + 1, (parent, 1, 0))
    assert [lookup_x(buffer, s) for s in (101, 101.5, 103, 105)] == pytest.approx([1, 1, 6, 1])


@pytest.mark.parametrize(
    ("static_parents", "publishers", "expected_sources"),
    [
        (["base"], [("odom", 1, 0)], "'base' on /tf_static and parent 'odom' on /tf"),
        (["base"], [("base", 2, 0)], "'base' on /tf and parent 'base' on /tf_static, with diff"),
        (["mount", "base"], [], "'base' on /tf_static and parent 'mount' on /tf_static"),
        ([], [("base", 1, 0), ("odom", 1, 0)], "'base' on /tf and parent 'odom' on /tf"),
        (
            [],
            [("odom", 1, 0), ("base", 1, -93 * MILLISECOND_NS)],
            "'base' on /tf and parent 'odom'",
        ),
        ([], [("base", 1, 0), ("base", 2.3, 7 * MILLISECOND_NS)], "with different poses"),
    ],
)
def test_conflicting_publishers_are_named(static_parents, publishers, expected_sources):
    buffer = TransformBuffer()
    buffer.add_transform("camera", "optical", 0, make_value(0.25), is_static=True)
    for parent in static_parents:
        buffer.add_transform(parent, "camera", 0, make_value(1), is_static=True)
    publish_periodically(buffer, 100, 102, *publishers)
    assert buffer.are_connected("base", "optical")
    for seconds in 100.5, 101.003, 101.015:
        with pytest.raises(TransformError, match=f"'camera' has conflicting.*{expected_sources}"):
            lookup_x(buffer, seconds, source="optical")
    assert lookup_x(buffer, 101, "camera", "optical") == 0.25


def test_conflict_ends_after_the_second_publisher_stops():
    buffer = TransformBuffer()
    publish_periodically(buffer, 100, 101, ("base", 1, 0), ("odom", 5, 0))
    publish_periodically(buffer, 101, 105, ("base", 1, 0))
    assert lookup_x(buffer, 105) == 1
    buffer.add_transform("base", "camera", 0, make_value(2), is_static=True)
    assert lookup_x(buffer, 109) == 2


def test_equal_static_and_dynamic_transforms_are_no_conflict():
    buffer = TransformBuffer()
    buffer.add_transform("base", "camera", 0, make_value(1), is_static=True)
    publish_periodically(buffer, 100, 101, ("base", 1, 0))
    assert lookup_x(buffer, 100.5) == lookup_x(buffer, 101.1) == 1


def test_new_static_value_is_used_with_a_warning(buffer):
    buffer.add_transform("arm", "camera", 0, make_value(0.5), is_static=True)
    assert not buffer.pop_warnings(["camera"])
    buffer.add_transform("arm", "camera", 0, make_value(0.6), is_static=True)
    assert lookup_x(buffer, 0, target="arm") == 0.6
    assert not buffer.pop_warnings(["tool"])
    assert "'camera' to 'arm' has had two values" in buffer.pop_warnings(["camera"])[0]


def test_non_unit_quaternion_is_normalized_with_a_warning():
    buffer = TransformBuffer()
    buffer.add_transform("base", "camera", 0, (1, 0, 0, 0, 0, 0.7, 0.7), is_static=True)
    assert np.allclose(buffer.lookup_transform("base", "camera", 0)[:2, :2], [[0, -1], [1, 0]])
    assert "non-unit quaternion" in buffer.pop_warnings(["camera"])[0]


@pytest.mark.parametrize(
    ("value", "cause"), [((0,) * 7, "quaternion is zero"), (make_value(np.nan), "NaN")]
)
def test_invalid_transform_is_ignored_with_a_warning(buffer, value, cause):
    buffer.add_transform("base", "invalid", 0, value, is_static=True)
    with pytest.raises(TransformError, match="has no frame 'invalid'"):
        lookup_x(buffer, 0, source="invalid")
    assert cause in buffer.pop_warnings(["invalid"])[0]


def test_separate_trees_and_loops_are_named(buffer):
    buffer.add_transform("other", "isolated", 0, make_value(0), is_static=True)
    with pytest.raises(TransformError, match="separate trees"):
        lookup_x(buffer, 0, source="isolated")
    buffer.add_transform("isolated", "other", 0, make_value(0), is_static=True)
    with pytest.raises(TransformError, match="loop"):
        lookup_x(buffer, 0, source="isolated")


def test_memory_is_bounded_when_frames_are_short_lived(buffer):
    tracemalloc.start()
    retained_bytes = []
    for index in range(12_000):
        buffer.add_transform("base", f"part_{index // 20}", index * FRAME_PERIOD_NS, make_value(1))
        if index % 1024 == 0:
            retained_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert retained_bytes[-1] < 1.5 * retained_bytes[3]
    assert {"camera", "part_599"} <= buffer.frames
    assert "part_0" not in buffer.frames


def test_publisher_with_a_wrong_clock_does_not_expire_other_frames():
    buffer = TransformBuffer()
    for stamp in range(100 * SECOND_NS, 105 * SECOND_NS, 5 * MILLISECOND_NS):
        buffer.add_transform("base", "camera", stamp, make_value(1))
        for child in "remote_1", "remote_2":
            buffer.add_transform("base", child, stamp + 3600 * SECOND_NS, make_value(1))
    assert lookup_x(buffer, 100.1) == 1


def test_random_lookups_match_tf2():
    if subprocess.run(["sh", "-c", f"{SYSTEM_PYTHON} -c 'import tf2_py, rospy'"]).returncode:
        pytest.skip("Debian's python3-tf2 and python3-rospy are not installed")
    rng, transforms = np.random.default_rng(0), []
    for child in range(1, 9):
        parents, switch_s = rng.integers(0, child, 2), rng.uniform(100, 108)
        for seconds in rng.uniform(100, 108, 25):
            quaternion = rng.normal(size=4)
            value = [*rng.uniform(-1, 1, 3), *(quaternion / np.linalg.norm(quaternion))]
            parent = parents[int(seconds > switch_s)]
            transforms.append((f"f{parent}", f"f{child}", int(seconds * SECOND_NS), value))
    # In stamp order, followed by zero stamps, which tf2 rejects as old.
    transforms.sort(key=lambda transform: transform[2])
    transforms += [(parent, child, 0, value) for parent, child, _, value in transforms[-5:]]
    queries = [
        (*(f"f{index}" for index in rng.choice(9, 2, replace=False)), int(seconds * SECOND_NS))
        for seconds in rng.uniform(99.5, 108.5, 1000)
    ]
    oracle = subprocess.run(
        [SYSTEM_PYTHON, "-I", "-c", TF2_SCRIPT],
        input=json.dumps([transforms, queries]),
        capture_output=True,
        text=True,
        check=True,
    )
    buffer = TransformBuffer()
    for transform in transforms:
        buffer.add_transform(*transform)
    expected_values = json.loads(oracle.stdout.splitlines()[-1])
    assert 500 < sum(value is not None for value in expected_values) < 1000
    for query, value in zip(queries, expected_values, strict=True):
        if value is None:
            with pytest.raises(TransformError):
                buffer.lookup_transform(*query)
        else:
            expected = make_transform(convert_quaternion_to_matrix(value[3:]), value[:3])
            assert np.allclose(buffer.lookup_transform(*query), expected, atol=1e-6)


def serialize_tf_message(children, milliseconds=0, parent="base", little_endian=True):
    typestore = load_typestore()
    types = {name.split("/")[-1]: cls for name, cls in typestore.types.items()}
    header = types["Header"](types["Time"](*divmod(milliseconds * 10**6, 10**9)), parent)
    identity = types["Transform"](types["Vector3"](0, 0, 0), types["Quaternion"](0, 0, 0, 1))
    message = types["TFMessage"]([types["TransformStamped"](header, c, identity) for c in children])
    return bytes(typestore.serialize_cdr(message, message.__msgtype__, little_endian=little_endian))


@pytest.mark.parametrize("little_endian", [True, False])
def test_decimation_keeps_the_neighbours_of_the_stamp_and_the_newest(little_endian):
    fast = [serialize_tf_message(["arm1"], ms, "base", little_endian) for ms in range(1500, 2000)]
    slow = [serialize_tf_message(["arm2"], ms, "base", little_endian) for ms in (100, 200)]
    selected = decimate_tf_messages([*slow, serialize_tf_message([]), *fast], 1950_500_000)
    assert selected[0] == slow[1]
    indices = [fast.index(message) for message in selected[1:]]
    assert {450, 451, 499} <= set(indices)
    assert np.diff(indices).max() <= 8
    assert len(indices) < 24
    assert decimate_tf_messages(fast[10:13], 0) == [fast[10], fast[12]]


def test_decimation_tolerates_zero_stamps_second_publishers_and_time_jumps():
    before, after, zero = (serialize_tf_message(["arm"], ms) for ms in (5000, 5001, 0))
    other_parent = serialize_tf_message(["arm"], 4999, parent="odom")
    selected = decimate_tf_messages([other_parent, before, after, *[zero] * 9], 5000_500_000)
    assert selected == [other_parent, before, after]
    restarted = [serialize_tf_message(["arm"], ms) for ms in range(1000, 1200, 20)]
    selected = decimate_tf_messages([before, *restarted], 1190 * MILLISECOND_NS)
    assert before not in selected
    assert restarted[-1] in selected
