"""Caches a frozen ViT's tokens on disk, as on a CPU they cost more than the rest of a step."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from dmp_saliency.inference.backends.openvino import OpenVinoRunner, list_float_precisions
from dmp_saliency.io.atomic import write_atomically
from dmp_training.model import DMPNet
from dmp_training.model.precision_boundary import mark_fp32_boundary
from dmp_training.model.tracing import trace_to_onnx

MAX_RMS_ERROR = 0.15
"""Of OpenVINO's normalised tokens against PyTorch's. BF16 gives 0.04."""
SCALE_BYTES = 4


class TokenCache:
    """Keys tokens by the image and the ViT's weights, so that no change can make them stale."""

    def __init__(self, network: DMPNet, directory: Path) -> None:
        self._network, self._vit = network, network.vit
        weights_digest = hashlib.sha256()
        for tensor in self._vit.state_dict().values():
            weights_digest.update(tensor.cpu().numpy().tobytes())
        encoder_key = f"{weights_digest.hexdigest()[:16]}-{self._vit.token_fraction:g}"
        self._directory = directory / encoder_key
        self._runners: dict[tuple[int, ...], OpenVinoRunner | None] = {}

    @torch.no_grad()
    def __call__(self, colors: Tensor) -> Tensor:
        """Return (B, tokens, width) for (B, 3, H, W) uint8 colour, encoding uncached images."""
        paths = [self._get_entry_path(color) for color in colors.cpu().numpy()]
        for color, path in zip(colors, paths, strict=True):
            if not path.exists():
                tokens = self._encode_image(color[None])[0].float().cpu()
                write_atomically(path, _serialize_tokens(tokens))
        width = self._vit.width
        rows = np.stack(
            [np.fromfile(path, np.int8).reshape(-1, width + SCALE_BYTES) for path in paths]
        )
        values, scales = rows[..., :width], rows[..., width:].copy().view(np.float32)
        return torch.from_numpy(values).to(colors.device) * torch.tensor(scales).to(colors.device)

    def _encode_image(self, color: Tensor) -> Tensor:
        self._network.to(color.device)
        inputs = self._network.normalise_color(color).contiguous()
        if inputs.shape not in self._runners:
            self._runners[inputs.shape] = self._create_runner(inputs)
        if runner := self._runners[inputs.shape]:
            return torch.from_numpy(runner.run({"color": inputs.numpy()})["tokens"])
        return self._vit.forward(inputs)

    def _create_runner(self, inputs: Tensor) -> OpenVinoRunner | None:
        """Return OpenVINO's ViT, which takes 60% of PyTorch's CPU time, if its tokens agree."""
        if inputs.is_cuda or not find_spec("openvino"):
            return None
        with torch.autocast("cpu", enabled=False):
            graph = trace_to_onnx(self._vit, {"color": inputs}, ["tokens"])
            expected = self._vit(inputs).numpy()
        model = onnx.load_from_string(graph)
        mark_fp32_boundary(model, dict(self._vit.named_parameters()))
        precision = list_float_precisions()[0]
        runner = OpenVinoRunner(model.SerializeToString(), torch.get_num_threads(), precision)
        errors = runner.run({"color": inputs.numpy()})["tokens"] - expected
        return runner if np.sqrt(np.mean(errors**2)) < MAX_RMS_ERROR else None

    def _get_entry_path(self, color: np.ndarray) -> Path:
        key = hashlib.sha256(color.tobytes() + str(color.shape).encode()).hexdigest()
        return self._directory / key[:2] / key[2:32]


def _serialize_tokens(tokens: Tensor) -> bytes:
    """Return each token as int8 values, followed by its float32 scale."""
    scales = tokens.abs().amax(1, keepdim=True).clamp(min=1e-6) / 127
    values = (tokens / scales).round().to(torch.int8)
    return torch.cat([values, scales.view(torch.int8)], dim=1).numpy().tobytes()
