from types import SimpleNamespace

import numpy as np

from dmp_saliency import Grasp
from dmp_saliency.examples.pick_loop import clear_table
from dmp_saliency.geometry.transforms import make_transform


class StaticSceneClient:
    """A client whose objects keep their grasps until they are picked. A score is the rank."""

    def __init__(self, object_count, grasp_count):
        self.grasps = {
            object_id: [
                Grasp(object_id, make_transform(np.eye(3), (object_id, rank, 0)), 0.05, rank)
                for rank in range(grasp_count)
            ]
            for object_id in range(1, object_count + 1)
        }
        self.skipped_ids, self.attempts = set(), []
        self.skip, self.reset = self.skipped_ids.add, self.skipped_ids.clear

    def capture(self):
        targets = (
            SimpleNamespace(id=object_id, grasps=grasps)
            for object_id, grasps in self.grasps.items()
            if object_id not in self.skipped_ids
        )
        return SimpleNamespace(target=next(targets, None))

    def pick_object(self, grasp):
        """Object 1 never holds."""
        self.attempts.append((grasp.object_id, grasp.score))
        return grasp.object_id != 1 and bool(self.grasps.pop(grasp.object_id))


def test_failed_grasp_is_not_tried_again():
    client = StaticSceneClient(3, 1)
    assert clear_table(client, client.pick_object) == 2
    assert client.attempts == [(1, 0), (2, 0), (3, 0)]


def test_loop_tries_one_alternative_after_a_failure_and_then_ends():
    client = StaticSceneClient(1, 5)
    assert clear_table(client, client.pick_object) == 0
    assert client.attempts == [(1, 0), (1, 1)]


def test_unreachable_grasps_are_not_executed():
    client = StaticSceneClient(2, 3)
    assert clear_table(client, client.pick_object, lambda grasp: grasp.score == 2) == 1
    assert client.attempts == [(1, 2), (2, 2)]
