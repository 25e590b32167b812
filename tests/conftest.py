import importlib.util
import os

import pytest
from hypothesis import settings
from support import SHARED, load_nonempty_sample_frames, write_frame_directory

from dmp_saliency import Predictor
from dmp_saliency.inference.backends.tensorrt.builder import build_engine
from dmp_saliency.inference.backends.tensorrt.cache import CachedFile
from dmp_saliency.ros.environment import confine_this_process

confine_this_process()
os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# The runtime's tests also run where only the runtime is installed.
REQUIRED_MODULES = {"training": "dmp_training", "ros": "rclpy", "simulation": "mujoco"}
collect_ignore = [
    name for name, module in REQUIRED_MODULES.items() if not importlib.util.find_spec(module)
]


@pytest.fixture(scope="session")
def predictor():
    return Predictor()


@pytest.fixture(scope="session")
def frame():
    return load_nonempty_sample_frames()[2]


@pytest.fixture
def frame_directory(tmp_path):
    return write_frame_directory(tmp_path / "frames", load_nonempty_sample_frames()[:3])


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared real data is absent")
    return SHARED


@pytest.fixture
def build_with_rtx(monkeypatch, tmp_path):
    """TensorRT-RTX needs no GPU to build for a named architecture."""
    trt = pytest.importorskip("tensorrt_rtx")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda graph: build_engine(trt, graph, CachedFile("rtx.timings"), "SM86")
