import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from dmp_training.model import NetworkConfig
from dmp_training.model.dmp import DMP, TAP_COUNT, compute_walk_endpoints, sample_nodes

CHANNELS, GROUPS, HEIGHT, WIDTH = 4, 2, 4, 5
CONFIG = NetworkConfig(dmp_channels=CHANNELS, dmp_groups=GROUPS, walk_reach=None, batch_norm=False)


@pytest.fixture
def random_case():
    """Return a module with long random walks, and a batch of two with depth at three scales."""
    torch.manual_seed(0)
    module = DMP(3, [2, 3, 5], CONFIG)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    shapes = [(3, HEIGHT, WIDTH), (2, 2 * HEIGHT, 2 * WIDTH), (3, HEIGHT, WIDTH), (5, 2, 3)]
    color, *depths = (torch.randn(2, *shape, requires_grad=True) for shape in shapes)
    return module, color, depths


def project_inputs(module, color, depths):
    finer, same, coarser = depths
    resized = F.max_pool2d(finer, 2), same, F.interpolate(coarser, (HEIGHT, WIDTH), mode="bilinear")
    return module.project(color), [
        g.project(d) for g, d in zip(module.guides, resized, strict=True)
    ]


def sample_bilinear(features, y, x):
    value = torch.zeros(len(features))
    top, left = math.floor(y.item()), math.floor(x.item())
    for row, column in itertools.product((top, top + 1), (left, left + 1)):
        if 0 <= row < HEIGHT and 0 <= column < WIDTH:
            value = value + features[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return value


def sample_nodes_at(features, walks, y, x):
    """Return the (C, K) nodes of one pixel."""
    offsets = walks[:, y, x].view(TAP_COUNT, 2)
    endpoints = [(y + j // 3 - 1 + dy, x + j % 3 - 1 + dx) for j, (dy, dx) in enumerate(offsets)]
    return torch.stack([sample_bilinear(features, *end) for end in endpoints], dim=1)


def compute_by_equations(module, color, depths):
    features, levels = project_inputs(module, color, depths)
    walks = module.walks(features)
    level_walks = [guide.walks(level) for guide, level in zip(module.guides, levels, strict=True)]
    message = torch.zeros_like(features)
    for item, y, x in itertools.product(range(2), range(HEIGHT), range(WIDTH)):
        nodes = sample_nodes_at(features[item], walks[item], y, x)
        for guide, level, guide_walks in zip(module.guides, levels, level_walks, strict=True):
            layer = guide.affinity_and_filter
            scores = (
                layer.weight.flatten(1)
                @ sample_nodes_at(level[item], guide_walks[item], y, x).flatten()
                + layer.bias
            )
            affinity, weight = (
                scores[:-TAP_COUNT].view(GROUPS, TAP_COUNT).softmax(1),
                scores[-TAP_COUNT:].sigmoid(),
            )
            for channel in range(CHANNELS):
                message[item, channel, y, x] += (
                    affinity[channel * GROUPS // CHANNELS] * weight * nodes[channel]
                ).sum()
    return module.update(torch.cat([features, message], dim=1))


def compute_by_deformable_convolution(module, color, depths):
    features, levels = project_inputs(module, color, depths)
    message = 0
    for guide, level in zip(module.guides, levels, strict=True):
        layer = guide.affinity_and_filter
        kernel = layer.weight.view(-1, CHANNELS, 3, 3)
        scores = deform_conv2d(level, guide.walks(level), kernel, layer.bias, padding=1)
        affinity = scores[:, :-TAP_COUNT].unflatten(1, (GROUPS, TAP_COUNT)).softmax(2)
        modulation = (affinity * scores[:, None, -TAP_COUNT:].sigmoid()).flatten(1, 2)
        walks, ones = module.walks(features).repeat(1, GROUPS, 1, 1), torch.ones(CHANNELS, 1, 3, 3)
        message = message + deform_conv2d(features, walks, ones, padding=1, mask=modulation)
    return module.update(torch.cat([features, message], dim=1))


@pytest.mark.parametrize("oracle", [compute_by_equations, compute_by_deformable_convolution])
def test_values_and_gradients_match_the_oracle(random_case, oracle):
    module, color, depths = random_case
    endpoints = compute_walk_endpoints(module.walks(module.project(color)))
    outside_fraction = (
        ((endpoints < -1) | (endpoints > torch.tensor([WIDTH, HEIGHT]))).any(-1).float().mean()
    )
    assert 0.2 < outside_fraction < 0.8

    results = module(color, depths), oracle(module, color, depths)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    leaves, direction = [color, *depths, *module.parameters()], torch.randn_like(results[0])
    gradients = [torch.autograd.grad(result, leaves, direction) for result in results]
    for actual, expected in zip(*gradients, strict=True):
        assert actual.abs().max() > 0
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_initial_walks_sample_a_plain_3x3_neighbourhood():
    features = torch.randn(2, CHANNELS, HEIGHT, WIDTH)
    nodes = sample_nodes(features, DMP(3, [3], CONFIG).walks(features))
    torch.testing.assert_close(nodes.flatten(1, 2).flatten(2), F.unfold(features, 3, padding=1))
