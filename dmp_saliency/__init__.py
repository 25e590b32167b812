"""RGB-D saliency for grasping: what stands out on a work surface to be picked."""

import importlib
from typing import TYPE_CHECKING, Any

from dmp_saliency.errors import BackendError, InputError, ModelError, SaliencyError

if TYPE_CHECKING:
    from dmp_saliency.frame import Frame
    from dmp_saliency.geometry.camera import Intrinsics
    from dmp_saliency.grasping.grasp import Grasp
    from dmp_saliency.inference.predictor import Predictor
    from dmp_saliency.inference.saliency import Saliency
    from dmp_saliency.pipeline import Pipeline
    from dmp_saliency.results import Analysis
    from dmp_saliency.settings import Settings

__all__ = [
    "Analysis",
    "BackendError",
    "Frame",
    "Grasp",
    "InputError",
    "Intrinsics",
    "ModelError",
    "Pipeline",
    "Predictor",
    "Saliency",
    "SaliencyError",
    "Settings",
]
_DEFINING_MODULES = {
    "Analysis": "results",
    "Frame": "frame",
    "Grasp": "grasping.grasp",
    "Intrinsics": "geometry.camera",
    "Pipeline": "pipeline",
    "Predictor": "inference.predictor",
    "Saliency": "inference.saliency",
    "Settings": "settings",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the node catches signals before numpy and OpenCV load."""
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_DEFINING_MODULES[name]}"), name)
