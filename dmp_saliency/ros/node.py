"""The lifecycle node, which connects the parameters, the services and the session."""

import ctypes
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import Any

from geometry_msgs.msg import PointStamped
from lifecycle_msgs.srv import ChangeState
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool, Trigger

from dmp_saliency.errors import InputError, SaliencyError
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.pipeline import Pipeline
from dmp_saliency.ros.capture_service import CaptureService
from dmp_saliency.ros.diagnostics import LOG_THROTTLE_S, DiagnosticsPublisher
from dmp_saliency.ros.health import LOADING, combine_status
from dmp_saliency.ros.outputs import OutputPublishers
from dmp_saliency.ros.parameters import NodeParameters, check_unlocked
from dmp_saliency.ros.session import Session
from dmp_saliency.settings import Settings

UPDATE_PERIOD_S = 0.2
"""The period at which subscriptions follow the graph. Less reacts sooner, and costs idle CPU."""
DIAGNOSTICS_PERIOD_S = 1.0
SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE
NOT_ACTIVE_MESSAGE = "the node is not active"


class SaliencyNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the model, and activating subscribes to the camera."""

    def __init__(self) -> None:
        super().__init__("saliency")
        self._pipeline: Pipeline | None = None
        self._session: Session | None = None
        self._startup_error: str | None = None
        self._is_backend_hung = False
        self.parameters = NodeParameters(self, self._apply_settings)
        for warning in self.parameters.warnings:
            self.get_logger().warning(warning)
        self._outputs, self._diagnostics = OutputPublishers(self), DiagnosticsPublisher(self)
        self._capture_service = CaptureService(self, self._prepare_capture)
        self.create_service(SetBool, "~/enable", self._handle_enable)
        self.create_service(Trigger, "~/skip", self._handle_skip)
        self.create_service(Trigger, "~/reset", self._handle_reset)
        self.create_subscription(PointStamped, "~/select", self._handle_select, 5)
        self._guard_change_state_service()
        # Simulated time may be paused.
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(UPDATE_PERIOD_S, self._update_session, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)

    def configure_and_activate(self) -> bool:
        """Run both transitions, and return whether both succeeded."""
        return bool(self.trigger_configure() == SUCCESS and self.trigger_activate() == SUCCESS)

    def release_resources(self) -> None:
        """Unsubscribe from the camera and free the backend."""
        self._close_session()
        # Closing a backend in which a frame hangs would hang too.
        if self._pipeline is not None and not self._is_backend_hung:
            self._pipeline.close()
        self._pipeline, self._is_backend_hung = None, False

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the model."""
        try:
            self._pipeline, self._startup_error = self._load_pipeline(), None
        except Exception as error:  # rclpy would discard it without logging it.
            self._startup_error = f"cannot start: {self._report_error(error)}"
            return FAILURE
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Subscribe to the camera."""
        assert self._pipeline is not None
        self._session = Session(
            self, self._pipeline, self._outputs, self._capture_service, self._report_error
        )
        topics = " and ".join(entry.topic for entry in self._session.camera.links.values())
        self.get_logger().info(f"Ready on {self._pipeline.segmenter.backend}, for {topics}")
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Unsubscribe from the camera."""
        self._close_session()
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Free the model, and release the lock, whose id the next pipeline would reuse."""
        self.release_resources()
        if locked_id := self.parameters.settings.target_id:
            self.get_logger().warning(f"target_id={locked_id} is reset to 0 with the tracker")
            self._set_parameter("target_id", 0)
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def _guard_change_state_service(self) -> None:
        """Reject an invalid transition, which would end the executor (ros2/rclpy#1209)."""
        (service,) = (service for service in self.services if service.srv_type is ChangeState)
        change_state = service.callback

        def handle_request(request: Any, response: Any) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError as error:  # The base class of rclpy's private RCLError.
                self.get_logger().warning(f"transition {request.transition.id} failed: {error}")
                response.success = False
                return response

        service.callback = handle_request

    def _load_pipeline(self) -> Pipeline:
        """Publish the diagnostics from here, because the transition blocks the executor."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(Pipeline, self.parameters.settings)
            while not wait([future], DIAGNOSTICS_PERIOD_S).done:
                self._diagnostics.publish_status(LOADING, {})
        # glibc would retain the 100 MB of heap in which the graphs were assembled.
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            malloc_trim(0)
        return future.result()

    def _close_session(self) -> None:
        if self._session is not None:
            self._is_backend_hung |= not self._session.close()
            self._session = None

    def _apply_settings(self, settings: Settings) -> None:
        if self._pipeline is None:
            check_unlocked(settings)
            return
        if static_names := settings.list_changed_static_settings(self.parameters.settings):
            raise InputError(f"{static_names[0]} can change only while the node is unconfigured")
        # A new lock is checked against the tracker's ids, which the tracking thread updates.
        is_new_lock = settings.target_id not in (0, self.parameters.settings.target_id)
        with self._session.tracking_lock if self._session and is_new_lock else nullcontext():
            self._pipeline.settings = settings

    def _set_parameter(self, name: str, value: Any) -> Any:
        return self.set_parameters([Parameter(name, value=value)])[0]

    def _handle_enable(
        self, request: SetBool.Request, response: SetBool.Response
    ) -> SetBool.Response:
        result = self._set_parameter("enabled", request.data)
        response.success = result.successful
        response.message = result.reason or ("enabled" if request.data else "disabled")
        return response

    def _handle_skip(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        response.success, response.message = False, NOT_ACTIVE_MESSAGE
        if self._session is not None and self._pipeline is not None:
            with self._session.tracking_lock:
                skipped_id = self._pipeline.skip()
            self._set_parameter("target_id", 0)
            response.success = skipped_id is not None
            response.message = str(skipped_id or "there is no target")
        return response

    def _handle_reset(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        response.success, response.message = False, NOT_ACTIVE_MESSAGE
        if self._session is not None and self._pipeline is not None:
            with self._session.tracking_lock:
                self._pipeline.reset()
            self._set_parameter("target_id", 0)
            response.success, response.message = True, ""
        return response

    def _handle_select(self, message: PointStamped) -> None:
        try:
            if self._session is None:
                raise InputError(NOT_ACTIVE_MESSAGE)
            self._set_parameter("target_id", self._session.select_at_point(message))
        except InputError as error:
            self.get_logger().warning(f"select: {error}")

    def _prepare_capture(self) -> str | None:
        if self._session is None:
            return NOT_ACTIVE_MESSAGE
        if not self.parameters.settings.enabled:
            # An unpaired image from before the call must not become part of the captured frame.
            self._session.camera.synchronizer.clear_queues()
        return None

    def _report_error(self, error: Exception) -> str:
        message = str(error)
        if not isinstance(error, SaliencyError):
            self.get_logger().error(traceback.format_exc(), throttle_duration_sec=LOG_THROTTLE_S)
            message = f"internal error: {error!r}"
        self._diagnostics.log_warning(message)
        return message

    def _update_session(self) -> None:
        self._capture_service.send_replies()
        if self._session is not None:
            self._session.update_subscriptions()

    def _publish_diagnostics(self) -> None:
        settings = self.parameters.settings
        camera_status, context_warnings, metrics = (
            self._session.get_diagnostics() if self._session else (None, [], {})
        )
        warnings = [*self.parameters.warnings, *context_warnings]
        if self._pipeline is not None:
            segmenter = self._pipeline.segmenter
            metrics["backend"] = segmenter.backend
            metrics["model"] = f"{settings.model or 'shipped'} ({settings.size})"
            if isinstance(segmenter, Predictor) and segmenter.network.warning:
                warnings.append(segmenter.network.warning)
        is_configured = self._pipeline is not None
        status = combine_status(camera_status, self._startup_error, is_configured, warnings)
        self._diagnostics.publish_status(status, metrics)
