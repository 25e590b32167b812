"""Draws the endpoints of one pixel's learned walks."""

from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from dmp_saliency.errors import InputError
from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.inference.resizing import resize_color, resize_depth
from dmp_training.config.recipe import Size
from dmp_training.model import DMPNet
from dmp_training.model.dmp import Walks, compute_walk_endpoints

COLOR_WALK_RGB, DEPTH_WALK_RGB, ORIGIN_RGB = (255, 60, 60), (60, 200, 255), (255, 255, 255)


def record_walks(
    network: DMPNet, color: np.ndarray, depth: np.ndarray, size: Size
) -> dict[str, Tensor]:
    """Return each walk predictor's (1, 2K, h, w) offsets by name: '5.walks' is level 5's colour."""
    walks: dict[str, Tensor] = {}

    def store_output(name: str, _module: Walks, _inputs: object, output: Tensor) -> None:
        walks[name] = output

    hooks = [
        module.register_forward_hook(partial(store_output, name))
        for name, module in network.dmp.named_modules()
        if isinstance(module, Walks)
    ]
    color_input = torch.tensor(resize_color(color, size)).permute(2, 0, 1)
    depth_input = torch.tensor(convert_depth_to_metres(resize_depth(depth, size)))
    with torch.no_grad():
        network.eval()(color_input[None], depth_input[None, None])
    for hook in hooks:
        hook.remove()
    return walks


def draw_walks(
    network: DMPNet, color: np.ndarray, depth: np.ndarray, size: Size, pixel: tuple[int, int]
) -> np.ndarray:
    """Return one panel per DMP module: colour's walks in red, depth's in blue, origins in white."""
    height, width = color.shape[:2]
    if not network.dmp:
        raise InputError("the model has dmp_levels=[], so it has no walks to draw")
    if not (0 <= pixel[0] < width and 0 <= pixel[1] < height):
        raise InputError(f"--pixel {pixel[0]} {pixel[1]} is outside the {width}x{height} image")
    panels = {level: color.copy() // 2 for level in network.dmp}
    for name, walks in record_walks(network, color, depth, size).items():
        panel = panels[name.split(".")[0]]
        stride = np.array([width / walks.shape[3], height / walks.shape[2]])
        x, y = (pixel // stride).astype(int)
        origins, endpoints = (
            ((compute_walk_endpoints(offsets)[0, :, y, x].numpy() + 0.5) * stride).astype(int)
            for offsets in (torch.zeros_like(walks), walks)
        )
        line_color = DEPTH_WALK_RGB if "guides" in name else COLOR_WALK_RGB
        for origin, endpoint in zip(origins.tolist(), endpoints.tolist(), strict=True):
            cv2.line(panel, origin, endpoint, line_color, 1, cv2.LINE_AA)
            cv2.circle(panel, endpoint, 3, line_color, -1, cv2.LINE_AA)
            cv2.circle(panel, origin, 2, ORIGIN_RGB, -1, cv2.LINE_AA)
        cv2.drawMarker(panel, pixel, ORIGIN_RGB)
    return np.hstack(list(panels.values()))
