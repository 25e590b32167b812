import itertools
import resource

import cv2
import numpy as np
from rclpy.qos import qos_profile_sensor_data
from rig import ERROR, build_header, decode_mask, inject_backend_fault
from sensor_msgs.msg import CompressedImage, Image
from support import FRAME_PERIOD_NS, create_png_with_declared_size, load_nonempty_sample_frames

from dmp_saliency.ros.conversions import build_image_message


def test_invalid_messages_are_logged_once_and_produce_no_mask(rig, frame, expected):
    truncated, unknown, empty = (
        build_image_message(frame.color, build_header(0)) for _ in range(3)
    )
    truncated.data, unknown.encoding, empty.width = truncated.data[:100], "32FC3", 0
    oversized = Image(height=9000, width=9000, step=27000, encoding="rgb8")
    for color, depth, cause in [
        (truncated, frame.depth, "shorter than step * height"),
        (unknown, frame.depth, "'32FC3' is unsupported"),
        (empty, frame.depth, "is empty (0x480)"),
        (oversized, frame.depth, "over the limit of 32 megapixels"),
        (frame.color, frame.depth.astype(np.uint8), "'mono8' is unsupported"),
        (frame.color, frame.depth[:360], "align_depth.enable"),
        (frame.color, frame.depth * 0, "no valid pixel"),
        (frame.color, frame.depth.astype(np.float32), "looks like millimetres"),
    ]:
        sent_stamps = []
        rig.wait_for_status(
            cause,
            lambda c=color, d=depth, sent_stamps=sent_stamps: sent_stamps.append(
                rig.publish_pair(c, d)
            ),
        )
        assert rig.log.read_text().count(cause) == 1
        assert np.array_equal(
            decode_mask(rig.request_outputs(frame.color, frame.depth)["mask"]), expected
        )
        assert not set(sent_stamps) & set(rig.received["mask"])


def test_camera_can_start_late_stall_and_restart_with_another_format(start_rig, frame):
    rig = start_rig().start_camera(topics=("other/color", "other/depth"))
    rig.subscribe_outputs("mask")
    status = rig.wait_for_status("no publisher of colour")
    assert status.level == ERROR
    assert f"{rig.namespace}/other/color" in status.message
    assert "no publisher of colour" in rig.log.read_text()

    rig.start_camera().request_outputs(frame.color, frame.depth)
    rig.wait_for_status("nothing arrives on depth", lambda: rig.publish_pair(frame.color, None))

    rig.start_camera(qos_profile_sensor_data)
    portrait = [
        cv2.resize(image, (121, 163), interpolation=0) for image in (frame.color, frame.depth)
    ]
    assert decode_mask(rig.request_outputs(*portrait)["mask"]).shape == (163, 121)


def test_skewed_and_zero_stamps_are_reported(rig, frame):
    stamps = itertools.count(rig.get_time_ns(), FRAME_PERIOD_NS)

    def publish_skewed_pair():
        rig.publish_pair(
            None,
            frame.depth,
            rig.publish_pair(frame.color, None, next(stamps)) + FRAME_PERIOD_NS // 2,
        )

    rig.wait_for_status("17 ms apart", publish_skewed_pair)
    rig.wait_for_status("stamps are zero", lambda: rig.publish_pair(frame.color, frame.depth, 0))
    assert rig.request_outputs(frame.color, frame.depth)


def test_drifting_stamps_pair_up_to_the_tolerance(rig, frame, expected):
    small = [cv2.resize(image, (160, 120), interpolation=0) for image in (frame.color, frame.depth)]
    stamps = itertools.count(rig.get_time_ns(), FRAME_PERIOD_NS)

    def publish_with_skew(skew_ms):
        stamp = rig.publish_pair(small[0], None, next(stamps))
        rig.publish_pair(None, small[1], stamp + skew_ms * 10**6)
        return stamp

    for drift in range(0, 15, 2):
        stamp = publish_with_skew(drift)
        rig.wait_until(lambda stamp=stamp: stamp in rig.received["mask"])
    rejected_stamps = []
    rig.wait_for_status("ms apart", lambda: rejected_stamps.append(publish_with_skew(16)))
    assert np.array_equal(
        decode_mask(rig.request_outputs(frame.color, frame.depth)["mask"]), expected
    )
    assert not set(rejected_stamps) & set(rig.received["mask"])


def test_input_at_ten_times_the_model_rate_builds_no_backlog(start_rig, frame):
    rig = start_rig(command=inject_backend_fault("time.sleep(0.3)")).start_camera()
    rig.subscribe_outputs("mask")

    def publish_burst(count):
        for _ in range(count):
            rig.spin_for(0.03)
            newest = rig.publish_pair(frame.color, frame.depth)
        mask_count = len(rig.received["mask"])
        rig.wait_until(lambda: newest in rig.received["mask"])
        return len(rig.received["mask"]) - mask_count, rig.get_resident_megabytes()

    rig.request_outputs(frame.color, frame.depth)
    (_, megabytes_before), (backlog_count, megabytes_after) = publish_burst(40), publish_burst(100)
    # The frame in progress, the queued frame, and one whose mask is in transit.
    assert backlog_count <= 3
    # Queueing the burst would take 150 MB.
    assert megabytes_after - megabytes_before < 40


def test_drops_and_time_jumps_never_mispair_frames(rig, predictor):
    frames, rng = load_nonempty_sample_frames()[:4], np.random.default_rng(0)
    masks = [predictor.predict(f.color, f.depth).mask for f in frames]
    rig.received.clear()
    for frame_index in [*range(500, 560), 559, 557, *range(100, 160), *range(9000, 9060)]:
        color, depth = frames[frame_index % 4].color, frames[frame_index % 4].depth
        rig.publish_pair(
            *(image if rng.random() > 0.1 else None for image in (color, depth)),
            frame_index * FRAME_PERIOD_NS,
        )
        rig.spin_for(0.001)
    rig.publish_pair(frames[0].color, frames[0].depth, 9100 * FRAME_PERIOD_NS)
    rig.wait_until(lambda: 9100 * FRAME_PERIOD_NS in rig.received["mask"])
    masks_by_index = {
        stamp // FRAME_PERIOD_NS: mask
        for stamp, mask in rig.received["mask"].items()
        if stamp % FRAME_PERIOD_NS == 0
    }
    assert len(masks_by_index) > 3
    for frame_index, message in masks_by_index.items():
        assert np.array_equal(decode_mask(message), masks[frame_index % 4])


def test_corrupt_and_oversized_compressed_images_are_rejected_under_a_memory_limit(rig, frame):
    resource.prlimit(rig.process.pid, resource.RLIMIT_AS, (3 * 2**30,) * 2)
    rig.start_camera(
        message_class=CompressedImage, topics=("cam/color/compressed", "cam/depth/compressed")
    )
    jpeg, png = (
        cv2.imencode(*arguments)[1].tobytes()
        for arguments in ((".jpg", frame.color), (".png", frame.depth))
    )
    for color, depth, cause in [
        (jpeg[:5000], png, "colour image is corrupt or cut off"),
        (jpeg, png[:5000], "depth image is corrupt or cut off"),
        (jpeg, jpeg, "lost its range"),
        (create_png_with_declared_size(60000), png, "over the limit"),
    ]:
        pair = [CompressedImage(format="png", data=data) for data in (color, depth)]
        rig.wait_for_status(cause, lambda pair=pair: rig.publish_pair(*pair))
    assert rig.request_outputs(
        CompressedImage(format="jpeg", data=jpeg), CompressedImage(format="png", data=png)
    )
