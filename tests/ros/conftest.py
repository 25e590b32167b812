import pytest
import rclpy
from rclpy.signals import SignalHandlerOptions
from rig import Rig

from dmp_saliency import Predictor


@pytest.fixture(scope="session")
def ros():
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def start_rig(ros, tmp_path):
    rigs = []

    def create_rig(**options):
        rigs.append(Rig(tmp_path / f"node{len(rigs)}.log", **options))
        return rigs[-1]

    yield create_rig
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(start_rig, frame):
    """A node that has published its first mask."""
    rig = start_rig().start_camera()
    rig.subscribe_outputs("mask")
    rig.request_outputs(frame.color, frame.depth)
    return rig


@pytest.fixture(scope="session")
def predictor():
    """The model that the rig's node runs."""
    return Predictor(size="fast", threads=1)


@pytest.fixture(scope="session")
def expected(predictor, frame):
    return predictor.predict(frame.color, frame.depth).mask
