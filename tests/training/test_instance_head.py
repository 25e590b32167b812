import platform

import numpy as np
import onnx
import pytest
import torch

from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.openvino import OpenVinoRunner
from dmp_saliency.inference.instances.proposals import ProposalParameters, decode_proposals
from dmp_training.engine.instance_loss import InstanceTargets, compute_proposal_loss
from dmp_training.engine.loss import compute_mirror_loss
from dmp_training.model import DMPNet, NetworkConfig
from dmp_training.model.instance_head import InstanceHead, InstanceLogits, find_seeds

CONFIG = NetworkConfig(channels=8, embedding=2, proposal_count=12, proposal_width=32)
GRID_SIZE = 16, 16


def make_touching_boxes():
    """Return (1, 1, 64, 64) ids of three boxes in a row, of different widths."""
    instances = torch.zeros(1, 1, 64, 64, dtype=torch.uint8)
    for label, (left, right) in enumerate([(4, 16), (16, 40), (40, 60)], 1):
        instances[..., 16:48, left:right] = label
    return instances


def test_head_learns_to_separate_objects_that_the_embedding_merges():
    torch.manual_seed(0)
    instances = make_touching_boxes()
    targets = InstanceTargets(instances, torch.ones(1, 1, 64, 64), GRID_SIZE)
    cell_ids = instances[..., ::4, ::4].long()
    decoded = torch.randn(4, 8)[cell_ids[:, 0]].permute(0, 3, 1, 2)
    foreground = (cell_ids > 0).float()
    inputs = torch.randn(1, 16, 6), decoded, torch.zeros(1, 2, *GRID_SIZE), foreground
    head = InstanceHead(CONFIG, 6)
    optimiser = torch.optim.Adam(head.parameters(), 0.004)
    for _ in range(120):
        optimiser.zero_grad()
        compute_proposal_loss(head(*inputs, targets.sample_seeds()), foreground, targets).backward()
        optimiser.step()

    with torch.no_grad():
        proposals = head(*inputs)
    true_labels = instances[0, 0].numpy()
    labels, quality = decode_proposals(
        true_labels > 0,
        proposals.mask_rounds[-1][0].numpy(),
        proposals.quality[0].sigmoid().numpy(),
        ProposalParameters(0.1, 0.5),
    )
    assert len(quality) == 3
    assert quality.min() > 0.75
    for label in 1, 2, 3:
        actual, expected = labels == label, true_labels == np.median(true_labels[labels == label])
        assert (actual & expected).sum() / (actual | expected).sum() > 0.85


def test_quality_target_is_the_iou_with_the_best_object():
    instances = make_touching_boxes()
    targets = InstanceTargets(instances, torch.ones(1, 1, 64, 64), GRID_SIZE)
    cell_ids = instances[0, 0, ::4, ::4]
    false_positive = torch.zeros(GRID_SIZE, dtype=torch.bool)
    false_positive[:2, :2] = True
    masks = torch.stack([cell_ids == 2, cell_ids > 0, false_positive])[None]
    quality = torch.zeros(1, 3, requires_grad=True)
    seeds, maps = torch.tensor([[8 * 16 + 6, 8 * 16 + 2, 0]]), torch.zeros(1, 1, *GRID_SIZE)
    proposals = InstanceLogits([20 * masks - 10.0], quality, seeds, maps, maps)
    optimiser = torch.optim.Rprop([quality], 0.5)
    for _ in range(30):
        optimiser.zero_grad()
        compute_proposal_loss(proposals, masks.any(1, keepdim=True).float(), targets).backward()
        optimiser.step()
    assert quality.sigmoid()[0].tolist() == pytest.approx([1, 24 / 56, 0], abs=0.02)


def test_seeds_prefer_a_weak_peak_to_the_flank_of_a_strong_one():
    centerness = torch.full((1, 1, *GRID_SIZE), -8.0)
    centerness[..., 2:7, 2:7] = 3 - torch.arange(-2, 3).abs() - torch.arange(-2, 3).abs()[:, None]
    centerness[..., 12, 12], centerness[..., 12, 2] = -1, 5
    foreground = torch.ones_like(centerness)
    foreground[..., 12, 2] = 0
    assert find_seeds(centerness, foreground, 2).tolist() == [[4 * 16 + 4, 12 * 16 + 12]]


def test_frames_without_objects_give_a_finite_loss():
    head = InstanceHead(CONFIG, 6)
    targets = InstanceTargets(torch.zeros(2, 1, 64, 64), torch.ones(2, 1, 64, 64), GRID_SIZE)
    foreground = torch.zeros(2, 1, *GRID_SIZE)
    inputs = torch.randn(2, 16, 6), torch.randn(2, 8, *GRID_SIZE), torch.randn(2, 2, *GRID_SIZE)
    proposals = head(*inputs, foreground, targets.sample_seeds())
    compute_proposal_loss(proposals, foreground, targets).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_mirror_loss_is_zero_only_for_mirrored_masks():
    logits = 20.0 * (make_touching_boxes() == 1) - 10
    assert compute_mirror_loss(torch.cat([logits, logits.flip(3)])) == pytest.approx(0, abs=1e-6)
    assert compute_mirror_loss(torch.cat([logits, logits])) > 0.95


def test_exported_head_matches_pytorch_on_every_runtime(frame, request, export_graph):
    torch.manual_seed(0)
    network = DMPNet(CONFIG.model_copy(update={"channels": 32}))
    color = np.ascontiguousarray(frame.color[::6, ::6][None, :72, :100])
    depth = convert_depth_to_metres(np.ascontiguousarray(frame.depth[::6, ::6][:72, :100]))[None]
    inputs = torch.tensor(color).permute(0, 3, 1, 2), torch.tensor(depth)[None]
    with torch.no_grad():
        for refinement in network.instance_head.rounds:
            refinement.predict_kernel.weight.normal_(std=0.05)
        for _ in range(30):  # adapts the batch norm statistics
            network(*inputs)
    graph, half_graph = (export_graph(network, (100, 72), name) for name in ("fp32", "fp16"))
    with torch.no_grad():
        expected = network.eval().compute_graph_outputs(*inputs)

    runners = [OnnxRuntimeRunner(graph, 1)]
    if platform.machine() == "x86_64":
        runners.append(OpenVinoRunner(graph, 1, "fp32"))
    for runner in runners:
        outputs = runner.run({"color": color, "depth": depth})
        assert list(outputs) == network.output_names
        for name, output in outputs.items():
            np.testing.assert_allclose(output, expected[name], atol=0.02, rtol=0.01, err_msg=name)
    assert [entry.version for entry in onnx.load_from_string(half_graph).opset_import] == [17]
    assert request.getfixturevalue("build_with_rtx")(half_graph)
