"""The capture service: it responds once a frame taken after the call has been published."""

import time
from collections.abc import Callable

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from dmp_saliency.ros.capture import CaptureQueue, CaptureReply


class CaptureService:
    """Serves ~/capture. `prepare_capture` returns an error message if no frame can be captured."""

    def __init__(self, node: Node, prepare_capture: Callable[[], str | None]) -> None:
        self._node, self._prepare_capture = node, prepare_capture
        self.queue = CaptureQueue()
        # In the default callback group, a pending call would block the image callbacks.
        node.create_service(
            Trigger, "~/capture", self._handle_request, callback_group=ReentrantCallbackGroup()
        )
        self._guard_condition = node.create_guard_condition(self.send_replies)

    def wake_executor(self) -> None:
        """Make the executor send the replies that are ready. This is thread-safe."""
        self._guard_condition.trigger()

    def send_replies(self) -> None:
        """Respond to the calls that have a reply or have timed out."""
        for request in self.queue.pop_finished_requests(time.monotonic()):
            request.future.set_result(request.reply)

    async def _handle_request(
        self, _: Trigger.Request, response: Trigger.Response
    ) -> Trigger.Response:
        if error_message := self._prepare_capture():
            reply = CaptureReply(False, error_message)
        else:
            stamp = self._node.get_clock().now().nanoseconds
            reply = await self.queue.add_request(stamp, time.monotonic(), Future()).future
        response.success, response.message = reply
        return response
