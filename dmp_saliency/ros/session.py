"""The active node's data flow: frames from the camera, through the pipeline, to the publishers."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from geometry_msgs.msg import PointStamped
from rclpy.node import Node

from dmp_saliency.errors import InputError, SaliencyError
from dmp_saliency.io.messages import decode_pair, get_stamp_ns
from dmp_saliency.outputs.images import SEGMENTATION_IMAGES
from dmp_saliency.outputs.messages import get_grasp_scope
from dmp_saliency.outputs.summary import build_summary_fields
from dmp_saliency.pipeline import GraspScope, Pipeline
from dmp_saliency.results import Segmentation
from dmp_saliency.ros.camera_subscriber import CameraSubscriber, SyncedFrame
from dmp_saliency.ros.capture import CaptureReply, CaptureRequest
from dmp_saliency.ros.capture_service import CaptureService
from dmp_saliency.ros.context_subscriber import ContextSubscriber
from dmp_saliency.ros.demand import Demand
from dmp_saliency.ros.health import Status
from dmp_saliency.ros.outputs import OutputPublishers
from dmp_saliency.ros.subscriptions import list_published_image_topics
from dmp_saliency.ros.worker import Worker

UNSUBSCRIBED_TRACKING_INTERVAL_S = 0.2
"""The time between tracked frames while no output needs the objects. More saves CPU, and loses the
ids of slower objects.
"""


class FrameJob(NamedTuple):
    """A frame for the workers, and the capture requests that it satisfies."""

    synced_frame: SyncedFrame
    requests: list[CaptureRequest]
    segmentation: Segmentation | None = None
    """Set by the segmentation worker for the tracking worker."""


class Session:
    """Processes the camera's frames until it is closed.

    One thread segments and another tracks and plans grasps, so that masks never wait for objects.
    `report_error` logs an exception and returns its message.
    """

    def __init__(
        self,
        node: Node,
        pipeline: Pipeline,
        outputs: OutputPublishers,
        capture_service: CaptureService,
        report_error: Callable[[Exception], str],
    ) -> None:
        self._node, self._pipeline, self._outputs = node, pipeline, outputs
        self._capture_service, self._report_error = capture_service, report_error
        self.tracking_lock = threading.Lock()
        """Guards the pipeline's stateful stages."""
        self._last_frame_id_and_stamp: tuple[str, int] | None = None
        self._is_closed = False
        self._context_subscriber = ContextSubscriber(node)
        self._segmentation_worker = Worker[FrameJob](partial(self._run_step, self._segment_frame))
        self._tracking_worker = Worker[FrameJob](partial(self._run_step, self._track_objects))
        self.camera = CameraSubscriber(node, pipeline.settings, self._submit_frame)
        self.update_subscriptions()

    def close(self) -> bool:
        """Unsubscribe and stop the workers. Returns False if a frame still hangs in the backend."""
        self._is_closed = True
        self.camera.close()
        # This ends the wait of a frame that is held for its context.
        self._context_subscriber.close()
        is_backend_idle = self._segmentation_worker.stop_thread()
        self._tracking_worker.stop_thread()
        return is_backend_idle

    def update_subscriptions(self) -> None:
        """Adapt the subscriptions to the settings, the publishers and the demand."""
        if not (self._segmentation_worker.is_alive and self._tracking_worker.is_alive):
            raise SaliencyError("the worker thread has died")
        settings = self._pipeline.settings
        is_subscribed = self.camera.update_subscriptions(settings, self._get_demand().needs_camera)
        self._context_subscriber.update_subscriptions(settings, is_subscribed)
        if self._context_subscriber.is_initializing:
            self._capture_service.queue.restart_timeouts(time.monotonic())

    def get_diagnostics(self) -> tuple[Status, list[str], dict[str, str]]:
        """Return the camera's status, the frame context's warnings, and the metrics."""
        now, health = time.monotonic(), self.camera.health
        image_topics = list_published_image_topics(self._node)
        idle_reason = self._get_demand().idle_reason
        if self._context_subscriber.is_initializing:
            idle_reason = "waiting for robot descriptions"
        status = health.get_status(now, self.camera.links, image_topics, idle_reason)
        metrics = {**health.get_metrics(now), "robot filter": self._context_subscriber.robot_state}
        return status, self._context_subscriber.warnings, metrics

    def select_at_point(self, message: PointStamped) -> int:
        """Lock the target to the object at a point, and return its id. Raises InputError."""
        with self.tracking_lock:
            if self._last_frame_id_and_stamp is None:
                raise InputError("nothing can be selected: no frame has been processed")
            frame_id, stamp = self._last_frame_id_and_stamp
            point = self._context_subscriber.transform_point(message, frame_id, stamp)
            return self._pipeline.select(point)

    def _get_demand(self) -> Demand:
        return Demand(
            is_enabled=self._pipeline.settings.enabled,
            has_subscriber=bool(self._outputs.get_subscribed_names()),
            has_capture=self._capture_service.queue.is_waiting,
        )

    def _submit_frame(self, synced_frame: SyncedFrame) -> None:
        queue = self._capture_service.queue
        # A frame that waited for the descriptions would be stale, and outlive the TF cache.
        if queue.is_in_progress or self._context_subscriber.is_initializing:
            return
        arrival = self._node.get_clock().now().nanoseconds
        requests = queue.claim_requests(get_stamp_ns(synced_frame.pair.color), arrival)
        if requests or not self._get_demand().idle_reason:
            job = FrameJob(synced_frame, requests)
            dropped_count = self._segmentation_worker.submit_job(job, may_queue=not requests)
            self.camera.health.dropped_pair_count += dropped_count

    def _run_step(self, step: Callable[[FrameJob], None], job: FrameJob) -> None:
        try:
            step(job)
        except Exception as error:  # An error in one frame must not stop the worker.
            message = self._report_error(error)
            self.camera.health.record_error(time.monotonic(), message)
            for request in job.requests:
                request.reply = CaptureReply(False, message)
        if any(request.reply for request in job.requests):
            self._capture_service.wake_executor()

    def _segment_frame(self, job: FrameJob) -> None:
        synced, health, settings = job.synced_frame, self.camera.health, self._pipeline.settings
        color, depth = synced.pair.color, synced.pair.depth
        frame = decode_pair(
            color, depth, synced.intrinsics, settings.assume_registered, synced.depth_camera
        )
        frame = self._context_subscriber.attach_context(frame, settings, synced.arrival_time)
        health.busy_since = time.monotonic()
        try:
            segmentation = self._pipeline.segment(frame)
        finally:
            health.busy_since = None
        if self._is_closed:
            raise SaliencyError("the node was deactivated while this frame was in the backend")
        # target_frame may have changed since the frame's pose was looked up.
        frame_settings = replace(segmentation.settings, target_frame=settings.target_frame)
        segmentation = replace(segmentation, settings=frame_settings)
        self._outputs.publish_segmentation(segmentation, color.header)
        now = time.monotonic()
        frame_age_ns = self._node.get_clock().now().nanoseconds - get_stamp_ns(color)
        health.record_mask(now, now - synced.arrival_time, frame_age_ns / 1e9)
        object_outputs = set(self._outputs.get_subscribed_names()) - set(SEGMENTATION_IMAGES)
        min_interval = 0 if job.requests or object_outputs else UNSUBSCRIBED_TRACKING_INTERVAL_S
        self._tracking_worker.submit_job(job._replace(segmentation=segmentation), min_interval)

    def _track_objects(self, job: FrameJob) -> None:
        segmentation, synced = job.segmentation, job.synced_frame
        assert segmentation is not None
        output_names = self._outputs.get_subscribed_names()
        scope = GraspScope.ALL if job.requests else get_grasp_scope(output_names)
        with self.tracking_lock:
            analysis = self._pipeline.track(segmentation, scope)
            frame_id = segmentation.settings.target_frame or segmentation.frame.frame_id
            self._last_frame_id_and_stamp = frame_id, get_stamp_ns(synced.pair.color)
        header = synced.pair.color.header
        geometry_error = self._outputs.publish_analysis(
            output_names, analysis, header, synced.camera_info
        )
        self.camera.health.record_objects(time.monotonic(), geometry_error)
        for request in job.requests:
            request.set_reply(build_summary_fields(analysis), geometry_error)
