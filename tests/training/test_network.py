import platform

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from support import ROOT

from dmp_saliency import InputError, ModelError
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.openvino import OpenVinoRunner, list_float_precisions
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.inference.reference_check import ERROR_LIMITS, compute_output_error
from dmp_training.config.recipe import LossWeights
from dmp_training.config.recipe_file import load_stages
from dmp_training.engine.loss import compute_mask_loss
from dmp_training.engine.weights import load_network
from dmp_training.export.onnx_graph import OnnxWrapper
from dmp_training.model import DMPNet, Logits, NetworkConfig
from dmp_training.model.depth_encoding import GeometryEncoding
from dmp_training.model.encoder import PretrainedWeights, SiameseEncoder
from dmp_training.model.matting import compute_color_affinity
from dmp_training.model.plane_fit import DominantPlane

(PAPER,) = load_stages(ROOT / "training/recipes/paper.yaml")
PAPER_WIDTHS = {
    "densenet161": [64, 96, 384, 768, 2112, 2208],
    "resnet50": [64, 64, 256, 512, 1024, 2048],
    "resnet101": [64, 64, 256, 512, 1024, 2048],
    "vgg16": [64, 128, 256, 512, 512, 512],
}
ABLATIONS = {
    "no DMP": {"dmp_levels": []},
    "one DMP": {"dmp_levels": [5]},
    "three DMP": {"dmp_levels": [3, 4, 5]},
    "no inception": {"inception": False},
    "no dense links": {"dense_links": False},
    "colour only": {"modalities": "color", "dmp_levels": []},
    "depth only": {"modalities": "depth", "dmp_levels": []},
    "other backbone": {"backbone": "resnet18"},
}
CONFIGS = {
    "mobile": NetworkConfig(),
    **{name: NetworkConfig(**changes) for name, changes in ABLATIONS.items()},
    **{name: PAPER.network.model_copy(update={"backbone": name}) for name in PAPER_WIDTHS},
}


def make_inputs(batch_size=2):
    torch.manual_seed(0)
    return torch.rand(batch_size, 3, 64, 64) * 255, torch.rand(batch_size, 1, 64, 64) + 0.5


@pytest.mark.parametrize("name", CONFIGS)
def test_forward_backward_save_and_load(name):
    network, batch = DMPNet(CONFIGS[name]), make_inputs(1 if name in PAPER_WIDTHS else 2)
    target = (torch.rand(len(batch[0]), 2, 64, 64) > 0.5).float()
    compute_mask_loss(network(*batch), target, torch.ones_like(target), LossWeights()).backward()
    assert not [
        key
        for key, parameter in network.named_parameters()
        if parameter.grad is None or not parameter.grad.isfinite().all()
    ]

    state = {key: value.contiguous() for key, value in network.state_dict().items()}
    loaded = DMPNet(NetworkConfig.model_validate_json(network.config.model_dump_json()))
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
    with torch.no_grad():
        torch.testing.assert_close(loaded.eval()(*batch), network.eval()(*batch))


@pytest.mark.parametrize("name", PAPER_WIDTHS)
def test_paper_backbones_have_the_published_levels_and_export(name, request, export_graph):
    network, (color, depth) = DMPNet(CONFIGS[name]).eval(), make_inputs(1)
    with torch.no_grad():
        shapes = [tuple(level.shape[1:3]) for level in network.encoder(color, color).levels]
        assert shapes == list(zip(PAPER_WIDTHS[name], [64, 32, 16, 8, 4, 4], strict=True))
        # Untrained logits have any scale, and parity is trivial where the sigmoid is flat.
        logits = network(color, depth).final
        network.head.weight /= logits.std()
        network.head.bias.copy_((network.head.bias - logits.mean()) / logits.std())
        color = color.byte().permute(0, 2, 3, 1).contiguous()
    graph = export_graph(network, (64, 64))
    expected = OnnxWrapper(network).run_frame(color[0].numpy(), depth[0, 0].numpy())["probability"]
    feeds = {"color": color.numpy(), "depth": depth[0].numpy()}
    assert expected.std() > 0.1
    assert np.abs(OnnxRuntimeRunner(graph, 2).run(feeds)["probability"] - expected).max() < 2e-3
    if name == "resnet50" and platform.machine() == "x86_64":
        # Here two networks read the encoded input, and both must be split off from it.
        output = OpenVinoRunner(graph, 2, list_float_precisions()[0]).run(feeds)["probability"]
        assert np.corrcoef(output.ravel(), expected.ravel())[0, 1] > 0.99
    if name == "densenet161":
        assert len(request.getfixturevalue("build_with_rtx")(graph)) > len(graph) / 2


def test_color_only_export_keeps_its_depth_input(export_graph):
    graph = onnx.load_from_string(export_graph(DMPNet(CONFIGS["colour only"]), (64, 64)))
    assert [value.name for value in graph.graph.input] == ["color", "depth"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("size", "sampler_count"), [("default", 4), ("fast", 7)])
def test_shipped_graphs_are_compatible_with_tensorrt(size, sampler_count, precision):
    model_directory = ModelFolder.open(None, size)
    graph = onnx.load_from_string(
        model_directory.graph(model_directory.get_input_size(size), precision)
    )
    model = onnx.shape_inference.infer_shapes(graph)
    assert [entry.version for entry in model.opset_import] == [17]
    assert model.ir_version <= 10
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    samplers = [node for node in model.graph.node if node.op_type == "GridSample"]
    assert len(samplers) == sampler_count
    assert {types[name] for node in samplers for name in node.input} == {onnx.TensorProto.FLOAT}


def test_default_network_does_not_overflow_fp16():
    """Attention's products and layer norm's squares are where a ViT overflows."""
    network, maxima = load_network("shipped")[0], {"activation": 0, "attention": 0, "square": 0}

    def record_maximum(category, tensor):
        maxima[category] = max(maxima[category], float(tensor.abs().max()))

    def record_attention(module, _, output):
        query, key, _ = output.unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        record_maximum("attention", query @ key.mT)

    for name, module in network.named_modules():
        if name.endswith("qkv"):
            module.register_forward_hook(record_attention)
        if isinstance(module, torch.nn.LayerNorm):
            module.register_forward_pre_hook(
                lambda _, arguments: record_maximum("square", arguments[0].var(-1))
            )
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.register_forward_hook(
                lambda *arguments: record_maximum("activation", arguments[2])
            )
    reference = ModelFolder.open("shipped").load_reference((384, 288))
    color, depth = (torch.tensor(image)[None] for image in reference[:2])
    with torch.no_grad():
        for color_input in color, color * 0, color * 0 + 255:
            OnnxWrapper(network)(color_input, depth)
    assert all(0 < value < torch.finfo(torch.half).max / 4 for value in maxima.values()), maxima


def test_fp16_graph_reproduces_the_reference():
    model_directory = ModelFolder.open("shipped")
    color, depth, expected = model_directory.load_reference((384, 288), for_gpu=True)
    runner = OnnxRuntimeRunner(model_directory.graph((384, 288), "fp16"), 2)
    batches = runner.run({"color": color[None], "depth": depth[None]})
    outputs = {name: batch[0] for name, batch in batches.items()}
    assert compute_output_error(outputs, expected) < ERROR_LIMITS["fp16"]


def test_isotropic_encoding_is_invariant_to_roll():
    y = torch.linspace(-1, 1, 192)[:, None].expand(192, 192)
    depth = 1 / torch.maximum(1 + 0.5 * y, 0.75 - 0.1 * y)
    depth[120:140, 100:130] *= 0.96
    encode = GeometryEncoding(upright=False)
    upright = encode(depth[None, None])[0, 0]
    assert upright[130, 115] > 1
    for turn_count in 1, 2, 3:
        rolled = encode(depth.rot90(turn_count)[None, None])[0, 0].rot90(-turn_count)
        assert (rolled - upright).abs().mean() < 0.03


def test_wrong_planes_are_drawn_only_in_training_and_include_the_wall():
    torch.manual_seed(0)
    y = torch.linspace(-1, 1, 96)[:, None].expand(96, 128)
    depth = (1 / torch.maximum(1 + 0.5 * y, 0.8 - 0.1 * y)).expand(200, 1, -1, -1)
    plane_fit = DominantPlane(upright=False)
    plane_fit.wrong_plane_probability = 0.3
    vertical_slopes = plane_fit(depth)[:, 0, 1]
    assert ((vertical_slopes + 0.1).abs() < 0.1).float().mean() == pytest.approx(0.3, abs=0.1)
    assert (plane_fit.eval()(depth)[:, 0, 1] - 0.5).abs().max() < 0.02


def test_backbone_weights_load_from_a_file_or_fail_by_name(tmp_path):
    config, source = CONFIGS["other backbone"], timm.create_model("resnet18")
    safetensors.torch.save_file(source.state_dict(), tmp_path / "w.safetensors")
    encoder = SiameseEncoder(config, PretrainedWeights(tmp_path / "w.safetensors"))
    assert torch.equal(encoder.backbone.conv1.weight, source.conv1.weight)
    with pytest.raises(ModelError, match="cannot load pretrained weights for resnet18"):
        SiameseEncoder(config, PretrainedWeights(tmp_path / "absent.safetensors"))
    with pytest.raises(InputError, match="no backbone named 'resnot'"):
        SiameseEncoder(NetworkConfig(backbone="resnot"), None)


def test_color_affinity_locates_the_edge_inside_an_oversized_mask():
    color, saliency = torch.zeros(1, 3, 96, 192), torch.zeros(1, 1, 96, 192)
    color[:, 0, :, :48], saliency[..., :50] = 2, 1
    affinity = F.pixel_shuffle(
        compute_color_affinity(F.pixel_unshuffle(saliency, 2), F.pixel_unshuffle(color, 2)), 2
    )
    assert affinity[..., 46:48].min() > 1
    assert affinity[..., 48:50].max() < -1
    assert not affinity[..., 120:].any()


def test_paper_loss_has_the_published_weighting():
    logits = Logits(torch.randn(1, 1, 320, 320), torch.randn(1, 2, 20, 20), None)
    target = (torch.rand(1, 1, 320, 320) > 0.7).float()
    summed = torch.nn.BCEWithLogitsLoss(reduction="sum")
    coarse = F.avg_pool2d(target, 16).expand(1, 2, 20, 20)
    published = summed(logits.final, target) + 256 * summed(logits.coarse, coarse)
    actual = compute_mask_loss(logits, target, torch.ones_like(target), PAPER.loss)
    torch.testing.assert_close(actual * 320**2, published)


def test_geometry_encoding_prefers_the_table_to_a_wall_in_any_unit():
    y = torch.linspace(-1, 1, 192)[:, None].expand(192, 256)
    depth = 1 / torch.maximum(1 + 0.5 * y, 0.85 - 0.1 * y)
    depth[120:140, 100:130] *= 0.96
    depth[160:170, 20:40] = 0
    encoded, in_millimetres = (GeometryEncoding()(d[None, None])[0] for d in (depth, depth * 1000))
    assert encoded[0, 150:].abs().max() < 0.1
    assert encoded[0, 130, 115] == pytest.approx(1.25, abs=0.05)
    assert encoded[:, 165, 30].tolist() == [0, 2, 2]
    torch.testing.assert_close(encoded, in_millimetres, atol=0.02, rtol=0)
    assert GeometryEncoding()(torch.zeros(1, 1, 64, 64)).isfinite().all()
