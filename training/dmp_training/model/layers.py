"""Building blocks that the encoder, the DMP module and the decoder share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def make_conv_relu(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    batch_norm: bool,
    dilation: int = 1,
    stride: int = 1,
) -> nn.Sequential:
    """Return a convolution, padded to keep the map's size at stride 1, with its norm and ReLU."""
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, dilation, bias=not batch_norm
    )
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu" if batch_norm else "linear")
    norm = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()
    return nn.Sequential(conv, norm, nn.ReLU(inplace=True))


def get_spatial_size(features: Tensor) -> tuple[int, int]:
    """Return height and width as ints, so that an exported graph has no shape arithmetic."""
    return int(features.shape[-2]), int(features.shape[-1])


def resize_like(features: Tensor, target: Tensor) -> Tensor:
    """Max-pool a finer map, or interpolate a coarser one, to the size of `target`."""
    size = get_spatial_size(target)
    while get_spatial_size(features)[0] >= 2 * size[0] - 1 > 1:
        features = F.max_pool2d(features, 2, ceil_mode=True)
    if get_spatial_size(features) == size:
        return features
    return F.interpolate(features, size, mode="bilinear", align_corners=False)


def make_interpolation_matrix(input_length: int, output_length: int, like: Tensor) -> Tensor:
    """Return the (input_length, output_length) matrix that resizes a row as `F.interpolate` does.

    It has the dtype and the device of `like`.
    """
    centres = (torch.arange(output_length) + 0.5) * (input_length / output_length) - 0.5
    distances = (centres.clamp(0, input_length - 1) - torch.arange(input_length)[:, None]).abs()
    return (1 - distances).clamp(min=0).to(like, non_blocking=True)
