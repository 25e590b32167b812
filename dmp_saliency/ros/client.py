"""A client for programs that capture a frame and then pick."""

import time
import uuid
from typing import Any

import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from dmp_saliency.errors import SaliencyError
from dmp_saliency.outputs.summary import Summary

SERVICE_TYPES = {
    "capture": Trigger,
    "skip": Trigger,
    "reset": Trigger,
    "set_parameters": SetParameters,
}
DISCOVERY_POLL_INTERVAL_S = 0.01


class ClientError(SaliencyError):
    """The node is absent, timed out, or rejected the request. The message says which."""


class SaliencyClient:
    """Calls the node whose full name is `node_name`, with `timeout` seconds for each response.

    It has its own ROS context, so it works with or without `rclpy.init`, and from inside your own
    callbacks. It is not thread-safe.
    """

    def __init__(self, node_name: str = "/saliency", timeout: float = 10.0) -> None:
        self._node_name, self._timeout = node_name.rstrip("/"), timeout
        self._context = Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self._node = rclpy.create_node(
            f"saliency_client_{uuid.uuid4().hex[:8]}",
            context=self._context,
            start_parameter_services=False,
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self._node)
        self._service_clients = {
            name: self._node.create_client(service_type, f"{self._node_name}/{name}")
            for name, service_type in SERVICE_TYPES.items()
        }

    def __enter__(self) -> "SaliencyClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def capture(self) -> Summary:
        """Return the objects, target and grasps of a frame taken after this call.

        Raises ClientError if no such frame arrives, or if its 3D results are withheld.
        """
        summary = Summary.from_json(self._call_trigger("capture").splitlines()[0])
        if summary.why_no_3d:
            raise ClientError(f"capture: 3D results are withheld: {summary.why_no_3d}")
        return summary

    def select(self, object_id: int) -> None:
        """Lock the target to `object_id` from the next frame on. 0 releases the lock.

        Raises ClientError, and leaves the lock unchanged, if no tracked object has this id.
        """
        parameter = Parameter("target_id", value=int(object_id)).to_parameter_msg()
        request = SetParameters.Request(parameters=[parameter])
        (result,) = self._call_service("set_parameters", request).results
        if not result.successful:
            raise ClientError(f"select: {result.reason}")

    def skip(self, object_id: int = 0) -> int:
        """Skip `object_id`, or with 0 the current target, until it moves. Returns its id.

        Raises ClientError if no tracked object has this id, or if there is no target.
        """
        if object_id:
            self.select(object_id)
        return int(self._call_trigger("skip"))

    def reset(self) -> None:
        """Clear the node's ids, lock and skipped objects."""
        self._call_trigger("reset")

    def close(self) -> None:
        """Destroy the client's node and context."""
        if self._context.ok():
            self._executor.shutdown()
            self._node.destroy_node()
            self._context.shutdown()

    def _call_trigger(self, name: str) -> str:
        response = self._call_service(name, Trigger.Request())
        if not response.success:
            raise ClientError(f"{name}: {response.message}")
        return response.message

    def _call_service(self, name: str, request: Any) -> Any:
        client, service_name = self._service_clients[name], f"{self._node_name}/{name}"
        deadline = time.monotonic() + self._timeout
        while not client.service_is_ready():
            if time.monotonic() > deadline:
                raise ClientError(f"there is no {service_name} service: is the node running?")
            time.sleep(DISCOVERY_POLL_INTERVAL_S)
        future = client.call_async(request)
        self._executor.spin_until_future_complete(future, max(deadline - time.monotonic(), 0.001))
        if not future.done():
            client.remove_pending_request(future)
            raise ClientError(f"{service_name} did not answer within timeout={self._timeout:g} s")
        return future.result()
