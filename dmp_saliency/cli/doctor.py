"""dmp-saliency doctor."""

import importlib.util
import os
import platform
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import cv2
import numpy as np
import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import SaliencyError
from dmp_saliency.inference.backends import BACKEND_FACTORIES, open_backend
from dmp_saliency.inference.backends.tensorrt.cuda import has_nvidia_gpu, load_libraries
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.io.share import find_config_directory
from dmp_saliency.ros.environment import PROFILE_VARIABLES, require_ros
from dmp_saliency.settings import Settings


def doctor(
    context: typer.Context, params_file: options.ParamsFile = None, model: options.Model = None
) -> None:
    """Check the model, the backends, the GPU and ROS."""
    settings = options.load_settings(context)
    print(f"Python {platform.python_version()}, numpy {np.__version__}, OpenCV {cv2.__version__}")
    if not _report_check("model", "FAIL", partial(_check_model, settings)):
        raise typer.Exit(1)
    # ONNX Runtime is the fallback of the others, and an installed GPU is expected to work.
    required_backends = {"onnxruntime", settings.backend}
    expects_gpu = (
        has_nvidia_gpu() and settings.backend == "auto"
    ) or "tensorrt" in required_backends
    if _report_check("GPU", "FAIL" if expects_gpu else "note", _check_gpu):
        required_backends.add("tensorrt")
    is_healthy = "tensorrt" in required_backends or not expects_gpu
    for name in BACKEND_FACTORIES:
        if name in required_backends:
            is_healthy &= _report_check(
                "backend", "FAIL", partial(_check_backend_in_subprocess, name, settings)
            )
        elif name != "tensorrt":
            _report_check("backend", "note", partial(_check_backend_in_subprocess, name, settings))
    if _report_check("ROS", "note", _check_ros):
        _report_check("DDS", "note", _check_dds)
    if not is_healthy:
        raise typer.Exit(1)


def _report_check(subject: str, status_on_error: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok    {subject:9}{check()}")
    except SaliencyError as error:
        print(f"{status_on_error:6}{subject:9}{error}")
        return False
    return True


def _check_model(settings: Settings) -> str:
    model = ModelFolder.open(settings.model, settings.size)
    for name in model.files:
        model.read_file(name)
    return f"{model.path}: all {len(model.files)} files match their checksums"


def _check_backend_in_subprocess(name: str, settings: Settings) -> str:
    """A runtime that does not support the processor aborts its process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(_check_backend, name, settings).result()
        except BrokenProcessPool:
            raise SaliencyError(f"{name} crashed: install another version of it") from None


def _check_backend(name: str, settings: Settings) -> str:
    model = ModelFolder.open(settings.model, settings.size)
    backend = open_backend(name, model, model.get_input_size(settings.size), settings.threads)
    backend.close()
    return f"{backend.description} reproduces the reference output"


def _check_gpu() -> str:
    trt, cuda = load_libraries()
    return f"{cuda.get_gpu_name()}, {trt.__name__} {trt.__version__}"


def _check_ros() -> str:
    require_ros()
    try:
        importlib.import_module("dmp_saliency.ros.node")
    except ImportError as error:
        raise SaliencyError(f"the node cannot be imported: {error}") from error
    has_vision_msgs = importlib.util.find_spec("vision_msgs")
    return "the node imports" + (
        "" if has_vision_msgs else "; without vision_msgs it has no detections topic"
    )


def _check_dds() -> str:
    profile = find_config_directory() / "fastdds.xml"
    for name in PROFILE_VARIABLES:
        if os.environ.get(name):
            return f"{name}={os.environ[name]}"
    raise SaliencyError(f"with Fast DDS, start the camera with {PROFILE_VARIABLES[0]}={profile}")
