"""Writes a model directory, and verifies it against PyTorch before it is moved into place."""

import io
import json
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.inference import model_folder
from dmp_saliency.inference.backends.onnxruntime import open_onnxruntime
from dmp_saliency.inference.instances.parameters import HeuristicParameters
from dmp_saliency.inference.instances.proposals import ProposalParameters
from dmp_saliency.inference.linking import Arrays
from dmp_saliency.inference.model_folder import COLOR_INPUT, DEPTH_INPUT, ModelFolder, Reference
from dmp_saliency.io.atomic import is_empty_directory, stage_directory
from dmp_training.config.recipe import Export
from dmp_training.engine.weights import History
from dmp_training.export.int8 import quantize_graph
from dmp_training.export.onnx_graph import OnnxWrapper, export_onnx
from dmp_training.export.reference import render_calibration_frames, select_reference
from dmp_training.model import DMPNet
from dmp_training.model.stored_weights import VIT_PREFIX, decode_state_dict, encode_state_dict

Files = dict[str, bytes]


def export_model(
    network: DMPNet, history: History, settings: Export, output_directory: Path
) -> None:
    """Write a model directory to `output_directory`, which must be absent or empty.

    Raises BackendError, and writes nothing, if a graph does not reproduce PyTorch's output.
    """
    if not is_empty_directory(output_directory):
        raise InputError(f"{output_directory} is not empty: choose another --out, or remove it")
    weights = encode_state_dict(network.state_dict())
    # The reference uses the rounded weights too, so that fine-tuning starts from this exact model.
    network.load_state_dict(decode_state_dict(weights))
    sizes = set(settings.sizes.values())
    files = _serialize_weights(weights)
    for size in sizes:
        files |= _export_size(network, weights, size)
    manifest = _build_manifest(network, history, settings, files)
    files[model_folder.MANIFEST_FILE] = (json.dumps(manifest, indent=1) + "\n").encode()

    with stage_directory(output_directory) as staging_directory:
        for filename, content in files.items():
            (staging_directory / filename).write_bytes(content)
        for size in sizes:
            # Opening a backend verifies it against the reference.
            open_onnxruntime(ModelFolder.open(staging_directory), size, 0, precisions=["fp32"])


def _serialize_weights(weights: Arrays) -> Files:
    encoder = {name: array for name, array in weights.items() if name.startswith(VIT_PREFIX)}
    others = {name: array for name, array in weights.items() if name not in encoder}
    files = {model_folder.WEIGHTS_FILE: _serialize_arrays(others)}
    if encoder:
        files[model_folder.ENCODER_FILE] = _serialize_arrays(encoder)
    return files


def _export_size(network: DMPNet, weights: Arrays, size: tuple[int, int]) -> Files:
    """Return the graphs, links and references of one input width and height."""
    frames = render_calibration_frames(size)
    reference = select_reference(network, frames)
    files = {model_folder.get_reference_filename(size): _serialize_reference(reference)}
    # By precision and whether the graph is for the GPU alone.
    graphs = {("fp32", False): export_onnx(network, weights, size)}
    if network.config.has_vit:
        inputs = ({COLOR_INPUT: color[None], DEPTH_INPUT: depth[None]} for color, depth in frames)
        graphs["int8", False] = quantize_graph(graphs["fp32", False], weights, inputs)
    if network.config.token_share == 1:
        graphs["fp16", False] = export_onnx(network, weights, size, half=True)
    else:
        # Token merging saves a GPU no time and costs accuracy, and its TopK is a risk in FP16.
        gpu_network = DMPNet(network.config.model_copy(update={"token_share": 1.0}))
        gpu_network.load_state_dict(network.state_dict())
        graphs["fp32", True] = export_onnx(gpu_network, weights, size)
        graphs["fp16", True] = export_onnx(gpu_network, weights, size, half=True)
        gpu_outputs = OnnxWrapper(gpu_network).run_frame(reference.color, reference.depth)
        files[model_folder.get_reference_filename(size, for_gpu=True)] = _serialize_reference(
            reference._replace(outputs=gpu_outputs)
        )
    for (precision, for_gpu), (graph, links) in graphs.items():
        filename = model_folder.get_graph_filename(size, precision, for_gpu)
        files[filename] = graph
        files[model_folder.get_links_filename(filename)] = _serialize_arrays(links)
    return files


def _build_manifest(
    network: DMPNet, history: History, settings: Export, files: Files
) -> dict[str, Any]:
    decoder_parameters = (
        ProposalParameters(settings.min_instance_quality, settings.max_instance_overlap)
        if model_folder.INSTANCE_MASKS_OUTPUT in network.output_names
        else HeuristicParameters()
    )
    terms = [recipe["export"]["terms"] for recipe in history] + [settings.terms]
    return {
        "format_version": model_folder.FORMAT_VERSION,
        "sizes": settings.sizes,
        "outputs": network.output_names,
        "threshold": settings.threshold,
        "distractor_threshold": settings.distractor_threshold,
        "instance_decoder": asdict(decoder_parameters),
        "any_roll": network.config.depth_encoding == "isotropic",
        "terms": list(dict.fromkeys(filter(None, terms))),
        "versions": {name: version(name) for name in ("torch", "timm", "onnx")},
        "files": {name: model_folder.compute_sha256(files[name]) for name in sorted(files)},
        "history": history,
    }


def _serialize_reference(reference: Reference) -> bytes:
    arrays = {COLOR_INPUT: reference.color, DEPTH_INPUT: reference.depth, **reference.outputs}
    return _serialize_arrays(arrays, np.savez_compressed)


def _serialize_arrays(arrays: Arrays, save: Callable[..., None] = np.savez) -> bytes:
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()
