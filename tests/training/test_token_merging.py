import platform

import numpy as np
import pytest
import torch

from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.openvino import OpenVinoRunner
from dmp_training.engine import token_cache
from dmp_training.engine.weights import load_network
from dmp_training.model.token_merging import group_patches, merge_tokens, unmerge_tokens
from dmp_training.model.tracing import trace_to_onnx


class Grouping(torch.nn.Module):
    def forward(self, color):
        return group_patches(color, 16, 0.5)


@pytest.mark.parametrize(("rows", "columns"), [(18, 24), (15, 20), (5, 7)])
def test_each_patch_has_one_token_and_merges_only_with_neighbours(rows, columns):
    groups = Grouping()(torch.randn(2, 3, 16 * rows, 16 * columns))
    assert groups.shape == (2, round(rows * columns / 2), rows * columns)
    assert (groups.sum(1) == 1).all()
    positions = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    positions = torch.stack([positions, positions + 100])
    assert (unmerge_tokens(merge_tokens(positions, groups), groups) - positions).abs().max() < 2


def test_small_object_on_a_noisy_table_keeps_its_own_token():
    color = 0.05 * torch.randn(1, 3, 288, 384)
    color[..., 7 * 16 + 4 : 7 * 16 + 9, 11 * 16 + 4 : 11 * 16 + 9] += 1
    groups = Grouping()(color)[0]
    assert groups[groups[:, 7 * 24 + 11].argmax()].sum() == 1


def test_merging_changes_nothing_where_patches_are_identical():
    vit = load_network("shipped")[0].eval().encoder.vit
    vit.model.pos_embed.zero_()
    color = torch.randn(1, 3, 3, 4).repeat_interleave(32, 2).repeat_interleave(32, 3)
    color[..., 16:32, 48:64] = torch.randn(3, 16, 16)
    assert vit.token_fraction < 1
    merged = vit(color)
    vit.token_fraction = 1
    torch.testing.assert_close(merged, vit(color), atol=2e-3, rtol=0)


@pytest.mark.parametrize("noise", [0, 1], ids=["uniform", "textured"])
def test_runtimes_choose_the_same_groups(noise):
    torch.manual_seed(0)
    color = 0.3 + noise * torch.randn(1, 3, 288, 384)
    graph = trace_to_onnx(Grouping(), {"color": color}, ["groups"])
    runners = [OnnxRuntimeRunner(graph, 1)]
    if platform.machine() == "x86_64":
        runners.append(OpenVinoRunner(graph, 1, "fp32"))
    for runner in runners:
        assert np.array_equal(runner.run({"color": color.numpy()})["groups"], Grouping()(color))


@pytest.mark.parametrize("is_miscompiled", [False, True])
def test_cached_tokens_match_the_encoder(tmp_path, frame, monkeypatch, is_miscompiled):
    if is_miscompiled:
        run_graph = OpenVinoRunner.run
        monkeypatch.setattr(
            OpenVinoRunner,
            "run",
            lambda *arguments: {"tokens": run_graph(*arguments)["tokens"][:, ::-1].copy()},
        )
    network = load_network("shipped")[0].eval()
    color = torch.tensor(frame.color[:480:5, :640:5].copy()).permute(2, 0, 1)[None]
    expected = network.encoder.vit(network.normalise_color(color))
    tokens = token_cache.TokenCache(network, tmp_path)(color)
    assert (tokens - expected).square().mean().sqrt() < 0.1
