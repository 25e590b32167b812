from dataclasses import replace

import cv2
import numpy as np
import pytest
from rclpy.qos import qos_profile_sensor_data
from rig import build_header, decode_mask
from sensor_msgs.msg import CompressedImage
from support import CAMERA, load_nonempty_sample_frames, run_command, write_bag

from dmp_saliency import Pipeline
from dmp_saliency.io.masks import read_mask
from dmp_saliency.io.messages import decode_color, decode_depth
from dmp_saliency.outputs.images import IMAGES
from dmp_saliency.outputs.messages import TOPICS
from dmp_saliency.ros.conversions import build_image_message, build_message
from dmp_saliency.ros.outputs import MESSAGE_CLASSES


def build_output_message(name, analysis):
    return build_message(TOPICS[name].message_type, TOPICS[name].build_fields(analysis))


def get_coordinates(point):
    return [point.x, point.y, point.z]


def test_every_output_equals_the_python_result(start_rig, predictor):
    frames = (replace(frame, intrinsics=CAMERA) for frame in load_nonempty_sample_frames())
    results = (Pipeline(segmenter=predictor).process(frame) for frame in frames)
    analysis = next(result for result in results if result.target_grasp)
    rig, frame = start_rig().start_camera(), analysis.frame
    rig.subscribe_outputs(*MESSAGE_CLASSES)
    messages = rig.request_outputs(
        frame.color, frame.depth, MESSAGE_CLASSES, rig.publish_camera_info
    )

    assert all(messages[name].header.frame_id == "camera" for name in set(messages) - {"markers"})
    encodings = [messages[name].encoding for name in ("mask", "probability", "labels", "depth")]
    assert encodings == ["mono8", "mono8", "mono16", "32FC1"]
    assert np.array_equal(decode_color(messages["mask"])[..., 0], analysis.mask * 255)
    assert (
        np.abs(decode_color(messages["probability"])[..., 0] - 255 * analysis.probability).max()
        < 0.51
    )
    assert np.array_equal(decode_depth(messages["labels"]), analysis.labels)
    assert np.array_equal(decode_mask(messages["target_mask"]), analysis.target_mask)
    assert np.allclose(decode_depth(messages["depth"]), frame.depth / 1000)
    is_changed = (decode_color(messages["overlay"]) != frame.color).any(axis=2)
    assert is_changed[analysis.mask].all()
    assert is_changed[~analysis.mask].mean() < 0.02
    assert list(messages["camera_info"].k) == CAMERA.matrix.ravel().tolist()
    assert np.allclose(
        get_coordinates(messages["target_pose"].pose.position),
        analysis.target_pose[:3, 3],
        atol=1e-4,
    )
    assert bytes(messages["points"].data) == analysis.points.tobytes()
    assert [f.name for f in messages["points"].fields] == ["x", "y", "z", "rgb", "label"]
    assert messages["obstacle_points"].width == len(analysis.obstacle_points)
    assert [m.id for m in messages["markers"].markers if m.ns == "objects"] == list(analysis.boxes)
    assert np.allclose(
        get_coordinates(messages["grasp_pose"].pose.position), analysis.target_grasp.pose[:3, 3]
    )
    assert list(messages["grasp_width"].position) == [analysis.target_grasp.width]
    assert len(messages["grasps"].poses) == len(analysis.grasps)


def test_best_effort_subscriber_receives_masks(start_rig, frame, expected):
    rig = start_rig().start_camera()
    rig.subscribe_outputs("mask", qos=qos_profile_sensor_data)
    assert np.array_equal(rig.request_mask(frame.color, frame.depth), expected)


def test_every_accepted_encoding_gives_the_same_mask(rig, frame, expected):
    color = build_image_message(
        cv2.cvtColor(frame.color, cv2.COLOR_RGB2BGRA).reshape(480, -1), build_header(0)
    )
    color.encoding, color.width = "bgra8", 640
    metres = np.where(frame.depth > 0, frame.depth / 1000, np.nan).astype(np.float32)
    depth = build_image_message(np.pad(metres, ((0, 0), (0, 3))).byteswap(), build_header(0))
    depth.is_bigendian, depth.width = 1, 640
    assert np.array_equal(rig.request_mask(color, depth), expected)

    rig.start_camera(
        message_class=CompressedImage, topics=("cam/color/compressed", "cam/depth/compressedDepth")
    )
    png = [
        cv2.imencode(".png", image)[1].tobytes() for image in (frame.color[..., ::-1], frame.depth)
    ]
    color = CompressedImage(format="rgb8; png compressed bgr8", data=png[0])
    depth = CompressedImage(format="16UC1; compressedDepth png", data=bytes(12) + png[1])
    assert np.array_equal(rig.request_mask(color, depth), expected)


def test_wrong_intrinsics_withhold_3d_but_not_the_mask(rig, frame):
    rig.subscribe_outputs("points")

    def publish_inputs():
        rig.publish_camera_info(replace(CAMERA, width=1280, height=720))
        rig.publish_pair(frame.color, frame.depth)

    rig.wait_for_status("withheld: the intrinsics are for 1280x720", publish_inputs)
    assert rig.request_outputs(frame.color, frame.depth)
    assert not rig.received["points"]


def test_a_looping_replay_on_simulated_time_equals_offline_predict(start_rig, tmp_path):
    frames = load_nonempty_sample_frames()[:4]
    assert not run_command(
        "predict", write_bag(tmp_path / "bag", frames), "--out", tmp_path / "out"
    )
    rig = start_rig(use_sim_time="true", size="default", threads=0).start_camera()
    rig.subscribe_outputs("mask")
    rig.request_outputs(frames[0].color, frames[0].depth)
    for frame in frames * 3:
        rig.publish_pair(frame.color, frame.depth, frame.stamp)
        message = rig.wait_until(lambda frame=frame: rig.received["mask"].pop(frame.stamp, None))
        assert np.array_equal(
            decode_mask(message), read_mask(tmp_path / f"out/mask/{frame.name}.png")
        )


def test_two_nodes_run_in_separate_namespaces(start_rig, predictor):
    rigs = [start_rig().start_camera(), start_rig().start_camera()]
    for rig, frame in zip(rigs, load_nonempty_sample_frames(), strict=False):
        rig.subscribe_outputs("mask")
        mask = rig.request_mask(frame.color, frame.depth)
        assert np.array_equal(mask, predictor.predict(frame.color, frame.depth).mask)
    assert rigs[0].process.poll() is None


def test_detections_match_the_boxes(frame, predictor):
    pytest.importorskip("vision_msgs.msg")
    analysis = Pipeline(segmenter=predictor).process(replace(frame, intrinsics=CAMERA))
    detections = {int(d.id): d for d in build_output_message("detections", analysis).detections}
    assert list(detections) == list(analysis.boxes)
    assert np.allclose(
        get_coordinates(detections[analysis.target.id].bbox.size), analysis.target_box.size
    )
    assert detections[analysis.target.id].results[0].hypothesis.class_id == "target"


@pytest.mark.parametrize("name", ["mask", "probability", "labels", "overlay", "depth"])
def test_cv_bridge_decodes_what_is_published_and_encodes_what_is_read(name, frame, predictor):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    image = IMAGES[name](Pipeline(segmenter=predictor).process(frame))
    message = build_output_message(name, Pipeline(segmenter=predictor).process(frame))
    assert np.array_equal(bridge.imgmsg_to_cv2(message), image)
    decode = decode_color if image.dtype == np.uint8 else decode_depth
    assert np.array_equal(decode(bridge.cv2_to_imgmsg(image, message.encoding)), decode(message))
