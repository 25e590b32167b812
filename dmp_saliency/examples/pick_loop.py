"""Clears a table. With the node running:  python -m dmp_saliency.examples.pick_loop"""

from collections.abc import Callable

import numpy as np

from dmp_saliency import Grasp
from dmp_saliency.outputs.summary import Client

MIN_RETRY_DISTANCE_M = 0.005
"""A grasp nearer than this to a failed one would fail again."""
MAX_FAILED_PASS_COUNT = 2
"""The loop ends after this many consecutive passes over the objects in which nothing was held."""


def clear_table(
    client: Client,
    pick: Callable[[Grasp], bool],
    is_reachable: Callable[[Grasp], bool] = lambda grasp: True,
) -> int:
    """Pick until nothing is left to try, and return how many picks held.

    `pick` moves your robot and returns whether it held. `is_reachable` is your inverse kinematics.
    """
    held_count = failed_pass_count = 0
    failed_positions: list[np.ndarray] = []

    def is_usable(grasp: Grasp) -> bool:
        distances = (np.linalg.norm(grasp.pose[:3, 3] - failed) for failed in failed_positions)
        return all(distance > MIN_RETRY_DISTANCE_M for distance in distances) and is_reachable(
            grasp
        )

    while True:
        held_count_before, failed_count_before = held_count, len(failed_positions)
        while target := client.capture().target:
            grasp = next(filter(is_usable, target.grasps), None)
            if grasp and pick(grasp):
                held_count += 1
                continue
            if grasp:
                failed_positions.append(grasp.pose[:3, 3])
            client.skip(target.id)
        if held_count > held_count_before:
            failed_pass_count = 0
        else:
            failed_pass_count += 1
            has_tried = len(failed_positions) > failed_count_before
            if not has_tried or failed_pass_count == MAX_FAILED_PASS_COUNT:
                return held_count
        client.reset()  # a skipped object may be free by now, or have another grasp


if __name__ == "__main__":
    from dmp_saliency.ros.client import SaliencyClient

    with SaliencyClient() as node:
        clear_table(node, lambda grasp: input(f"Pick at {grasp.pose[:3, 3]}. Held? y/n ") == "y")
