"""The simulated cell and the example's pick loop, on either side of the real node."""

import importlib.util
from contextlib import closing
from pathlib import Path

from dmp_saliency.errors import SaliencyError
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.io.messages import decode_color
from dmp_saliency.ros.client import SaliencyClient
from dmp_saliency.ros.node_process import start_node_process
from dmp_saliency.settings import Settings
from dmp_saliency.simulation import arm
from dmp_saliency.simulation.animation import Animation
from dmp_saliency.simulation.camera import INTRINSICS
from dmp_saliency.simulation.cell_bridge import CellBridge
from dmp_saliency.simulation.statistics import PickStatistics, run_pick_loop
from dmp_saliency.simulation.world import SENSOR, CellConfig, PickOutcome, World

CLIENT_TIMEOUT_S = 60
"""The first capture waits for the robot's meshes, while the simulator competes for the CPU."""


def run_cell(config: CellConfig, settings: Settings, gif_path: Path) -> PickStatistics:
    """Clear the cell of `config` through a node with `settings`, and save it as a GIF."""
    if not importlib.util.find_spec("tf2_msgs"):
        raise SaliencyError(
            "the cell needs tf2_msgs. A ROS install has it; beside ROS's wheels, `make cell` or "
            "scripts/build_tf2_msgs in this project's repository generates it"
        )
    parameters = {
        **settings.get_non_default_values(),
        **arm.GRIPPER_SETTINGS[config.gripper].get_non_default_values(),
    }
    parameters |= {"target_frame": arm.BASE, "enabled": False}
    with (
        closing(World(config)) as world,
        start_node_process(parameters) as child,
        child.collect_images("overlay") as overlays,
    ):
        animation = Animation(world)
        bridge = CellBridge(
            child.node, arm.build_urdf(config.gripper), INTRINSICS, arm.BASE, SENSOR
        )
        with (
            closing(bridge),
            SaliencyClient(f"{child.node.get_namespace()}/saliency", CLIENT_TIMEOUT_S) as client,
        ):

            def update_overlay() -> None:
                child.spin_until(0.1)
                if overlays:
                    animation.set_overlay(decode_color(overlays[max(overlays)][0]))
                overlays.clear()

            def execute_grasp(grasp: Grasp) -> PickOutcome:
                update_overlay()
                outcome = world.execute_grasp(grasp)
                print(f"Object {grasp.object_id}: {outcome.value}", flush=True)
                bridge.set_scene(world.render_sensor_images(), world.get_link_poses())
                return outcome

            bridge.set_scene(world.render_sensor_images(), world.get_link_poses())
            child.wait_for_subscriptions()
            statistics = run_pick_loop(world, client, execute_grasp)
            update_overlay()
        animation.save_gif(gif_path)
    return statistics
