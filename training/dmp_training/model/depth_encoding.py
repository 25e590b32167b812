"""Encodes depth in any unit, 0 where invalid, as input channels for the network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dmp_training.config.network import NetworkConfig
from dmp_training.model.layers import get_spatial_size, make_interpolation_matrix
from dmp_training.model.plane_fit import DominantPlane, make_image_coordinates

RELIEF_HALF_SATURATION = 0.04
"""The height, as a fraction of the camera's, at which the relief channel is half saturated.

A lower value resolves flatter objects, and amplifies sensor noise.
"""
LOCAL_HALF_SATURATION = 0.012
"""The same for the height over a pixel's neighbourhood."""


def create_depth_encoding(config: NetworkConfig) -> nn.Module:
    """Return the configured encoding."""
    if config.depth_encoding == "minmax":
        return MinMaxEncoding()
    return GeometryEncoding(upright=config.depth_encoding == "geometry", extended=config.has_vit)


class MinMaxEncoding(nn.Module):
    """The paper's encoding: scaled to 0..1 with near dark, in three channels. Holes are far."""

    def forward(self, depth: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (B, 3, H, W)."""
        max_depth = depth.amax((2, 3), keepdim=True)
        filled = torch.where(depth > 0, depth, max_depth)
        min_depth = filled.amin((2, 3), keepdim=True)
        scaled = (filled - min_depth) / (max_depth - min_depth).clamp(min=1e-6)
        return ((scaled - 0.45) / 0.225).repeat(1, 3, 1, 1)


class GeometryEncoding(nn.Module):
    """Height over the dominant plane, and two components of the surface normal.

    It needs neither intrinsics nor units: inverse depth is linear in the pixel coordinates on any
    plane, and the gradient of log depth depends on the slant alone.
    """

    def __init__(self, upright: bool = True, extended: bool = False) -> None:
        """`extended` adds the height over the neighbourhood, and depth relative to its mean."""
        super().__init__()
        self.plane, self.extended = DominantPlane(upright), extended

    def forward(self, depth: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (B, 3 or 5, H, W). A hole gets a normal that no surface can have."""
        width = get_spatial_size(depth)[1]
        valid = (depth > 0).to(depth.dtype)
        xs, ys = make_image_coordinates(depth)
        a, b, c = torch.split(self.plane(depth)[:, None], 1, dim=3)
        height = 1 - depth * ((a * xs + c) + b * ys)
        relief = 2.5 * F.softsign(height / RELIEF_HALF_SATURATION) * valid

        padded = F.pad(depth, (1, 1, 1, 1))
        slope_x = _compute_log_slope(padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], width)
        slope_y = _compute_log_slope(padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], width)
        normal_scale = 2 * valid / torch.sqrt(1 + slope_x * slope_x + slope_y * slope_y)
        hole = 2 - 2 * valid
        channels = [relief, slope_x * normal_scale + hole, slope_y * normal_scale + hole]
        if self.extended:
            # These channels show protruding objects even where the dominant plane is a wall.
            clamped_height = height.clamp(-1, 1) * valid
            mean_height = _blur_image(clamped_height) / (_blur_image(valid) + 1e-4)
            local_relief = 2 * F.softsign((clamped_height - mean_height) / LOCAL_HALF_SATURATION)
            valid_fraction = valid.mean((2, 3), keepdim=True) + 1e-6
            mean_depth = depth.mean((2, 3), keepdim=True) / valid_fraction
            relative_depth = 4 * (mean_depth - depth) / (mean_depth + depth + 1e-9)
            channels += [local_relief * valid, relative_depth * valid]
        return torch.cat(channels, dim=1)


def _blur_image(image: Tensor) -> Tensor:
    coarse = F.avg_pool2d(F.avg_pool2d(image, 8), 3, stride=1, padding=1)
    # Bilinear, as two products: OpenVINO takes ten times as long to resize a single channel.
    row_matrix, column_matrix = (
        make_interpolation_matrix(coarse_length, length, coarse)
        for coarse_length, length in zip(
            get_spatial_size(coarse), get_spatial_size(image), strict=True
        )
    )
    return row_matrix.T @ coarse @ column_matrix


def _compute_log_slope(before: Tensor, after: Tensor, width: int) -> Tensor:
    """Return the gradient of log depth across two neighbours per image width; 0 beside a hole."""
    return (after - before) / (after + before + 1e-9) * (torch.sign(before * after) * width)
