"""Fits the work surface's plane with operators that ONNX and TensorRT support."""

from itertools import permutations

import torch
from torch import Tensor, nn

from dmp_training.model.layers import get_spatial_size

SAMPLES_PER_ROW = 32
"""Depth samples across the image. More resolve smaller surfaces, at a quadratic cost."""
# One fit starts from the patch at each x and y, as a single fit converges between table and wall.
UPRIGHT_SEEDS = (
    (0, 0),
    (0, 0.4),
    (0, 0.8),
    (-0.55, 0.1),
    (0.55, 0.1),
    (-0.55, 0.6),
    (0.55, 0.6),
    (0, -0.45),
)
ISOTROPIC_SEEDS = tuple((x, y) for x in (-0.6, 0.0, 0.6) for y in (-0.6, 0.0, 0.6))
SEED_RADIUS = 0.2
"""In half image sides. A larger patch is less noisy, and more often spans two surfaces."""
INLIER_BANDS = (0.03, 0.015, 0.008, 0.006)
"""The residual scale of each iteration, as a fraction of the mean inverse depth."""
BLEND_EXPONENT = 16
"""The fits are blended by this power of their scores. A hard maximum would flicker at near-ties."""
WRONG_PLANE_NOISE = 0.03
"""The largest deviation added to a wrong plane, as a fraction of the mean inverse depth."""


def make_image_coordinates(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return x as (1, 1, 1, W) and y as (1, 1, H, 1), in -1..1."""
    height, width = get_spatial_size(image)
    xs, ys = (torch.linspace(-1, 1, count, device=image.device) for count in (width, height))
    return xs.view(1, 1, 1, width), ys.view(1, 1, height, 1)


class DominantPlane(nn.Module):
    """Reweighted least squares on inverse depth, which is linear in x and y on any plane.

    In training mode it returns a wrong plane with `wrong_plane_probability`. Real fits sometimes
    take a table's front or the far wall, and the network must then rely on its other inputs.
    """

    cramer_entries: Tensor
    cramer_signs: Tensor
    ridge: Tensor
    seeds: Tensor

    def __init__(self, upright: bool) -> None:
        """`upright` favours planes that are horizontal for a camera without roll."""
        super().__init__()
        self.upright, self.wrong_plane_probability = upright, 0.0
        # Cramer's rule as one gather, since ONNX has no linear solver.
        determinant_columns = ((3, 1, 2), (0, 3, 2), (0, 1, 3), (0, 1, 2))
        orders = list(permutations(range(3)))
        entries = [
            [[4 * row + columns[order[row]] for row in range(3)] for order in orders]
            for columns in determinant_columns
        ]
        signs = torch.stack([torch.eye(3)[list(order)].det() for order in orders])
        self.register_buffer("cramer_entries", torch.tensor(entries), persistent=False)
        self.register_buffer("cramer_signs", signs, persistent=False)
        self.register_buffer("ridge", 1e-3 * torch.eye(3, 4).flatten(), persistent=False)
        seeds = torch.tensor(UPRIGHT_SEEDS if upright else ISOTROPIC_SEEDS)
        self.register_buffer("seeds", seeds, persistent=False)

    def forward(self, depth: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (B, 1, 3): a, b and c of inverse depth = a x + b y + c."""
        stride = max(1, get_spatial_size(depth)[1] // SAMPLES_PER_ROW)
        step = slice(stride // 2, None, stride)
        xs, ys = make_image_coordinates(depth)
        x, y = (
            grid.flatten(2) for grid in torch.broadcast_tensors(xs[..., step], ys[..., step, :])
        )
        samples = depth[..., step, step].flatten(2)
        valid = (samples > 0).to(depth.dtype)
        # The surface is more often in the (lower) middle of the image than at its edge.
        prior = valid * torch.exp(-1.5 * (x * x + (y - 0.2 * self.upright) ** 2))
        prior_sum = prior.sum(2, keepdim=True) + 1e-6
        mean_depth = (samples * prior).sum(2, keepdim=True) / prior_sum + 1e-6
        inverse_depth = 1 / (samples / mean_depth).clamp(min=0.2)
        basis = torch.cat([x, y, torch.ones_like(x)], dim=1)
        augmented = torch.cat([basis.expand(int(depth.shape[0]), 3, -1), inverse_depth], dim=1)
        moments = (basis[:, :, None] * augmented[:, None]).flatten(1, 2).transpose(1, 2)

        squared_seed_distance = (x - self.seeds[:, :1]) ** 2 + (y - self.seeds[:, 1:]) ** 2
        weights = valid * torch.exp(-squared_seed_distance / SEED_RADIUS**2)
        for band in INLIER_BANDS:
            residual = inverse_depth - self._solve_systems(weights @ moments) @ basis
            cauchy_weight = band**2 / (band**2 + residual * residual)
            weights = prior * cauchy_weight * cauchy_weight
        planes = self._solve_systems(weights @ moments)
        # A table is nearer towards the bottom of the image; a wall seen from above is not.
        slope_prior = 0.3 + torch.sigmoid(20 * planes[..., 1] + 1) if self.upright else 1.0
        scores = weights.sum(2) * slope_prior + 1e-3
        plane = torch.softmax(BLEND_EXPONENT * torch.log(scores), dim=1)[:, None] @ planes
        if self.training and self.wrong_plane_probability:
            is_wrong = torch.rand_like(mean_depth) < self.wrong_plane_probability
            plane = torch.where(is_wrong, _draw_wrong_plane(plane, planes, scores), plane)
        return plane / mean_depth

    def _solve_systems(self, equations: Tensor) -> Tensor:
        """Map (B, K, 12) augmented 3x4 matrices to (B, K, 3) solutions."""
        terms = (equations + self.ridge)[:, :, self.cramer_entries].prod(4)
        determinants = (terms * self.cramer_signs).sum(3)
        return determinants[..., :3] / determinants[..., 3:].clamp(min=1e-9)


def _draw_wrong_plane(dominant: Tensor, candidates: Tensor, scores: Tensor) -> Tensor:
    """Return (B, 1, 3): another surface among (B, K, 3) candidates if there is one, perturbed."""
    difference = (candidates - dominant).abs().sum(2).clamp(max=0.3)
    has_inliers = scores > 0.02 * scores.amax(1, keepdim=True)
    index = ((difference + 1e-3) * has_inliers * torch.rand_like(scores)).argmax(1)
    chosen = candidates.gather(1, index.view(-1, 1, 1).expand(-1, 1, 3))
    noise_scale = WRONG_PLANE_NOISE * torch.rand_like(chosen[..., :1])
    return chosen + noise_scale * torch.randn_like(chosen)
