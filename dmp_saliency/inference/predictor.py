"""The segmenter that runs a model: colour and depth arrays in, `Saliency` out."""

from pathlib import Path

import cv2
import numpy as np

from dmp_saliency.errors import BackendError
from dmp_saliency.frame import check_images, convert_depth_to_metres
from dmp_saliency.inference import model_folder
from dmp_saliency.inference.backends import open_backend
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.instances.base import InstanceDecoder
from dmp_saliency.inference.instances.heuristic import HeuristicDecoder
from dmp_saliency.inference.instances.proposals import ProposalDecoder, ProposalParameters
from dmp_saliency.inference.model_folder import ModelFolder, NetworkOutputs
from dmp_saliency.inference.resizing import resize_color, resize_depth
from dmp_saliency.inference.saliency import Saliency


class Predictor:
    """Runs the shipped model, or a model directory, on the fastest backend that works.

    The arguments are the node's parameters of the same names. Raises ModelError for an invalid
    model directory, and BackendError if no backend reproduces the model's reference outputs.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        backend: str = "auto",
        size: str = "default",
        threads: int = 0,
    ) -> None:
        self.model = ModelFolder.open(model, size)
        self.threshold = self.model.threshold
        self.input_size = self.model.get_input_size(size)
        self.network: Backend = open_backend(backend, self.model, self.input_size, threads)
        """The network without pre- and postprocessing, in the selected runtime."""
        self.backend = self.network.description
        self._is_closed = False

    def predict(self, rgb: np.ndarray, depth: np.ndarray | None) -> Saliency:
        """Segment uint8 (H, W, 3) RGB with depth in uint16 millimetres or float metres.

        Depth must be registered to colour, and may have another resolution. With None, or no valid
        pixel, the result comes from colour alone. Raises InputError for invalid arrays, and
        BackendError if the network fails.
        """
        check_images(rgb, depth)
        if self._is_closed:
            raise BackendError("this Predictor has been closed")
        width, height = self.input_size
        is_portrait = rgb.shape[0] > rgb.shape[1]
        if self.model.any_roll and width > height and is_portrait:
            # Stretching a portrait image to a landscape input would distort its objects.
            inputs = map(cv2.transpose, _prepare_inputs(rgb, depth, (height, width)))
            outputs = _transpose_maps(self._run_network(*inputs))
        else:
            outputs = self._run_network(*_prepare_inputs(rgb, depth, (width, height)))
        return self._create_saliency(outputs, (rgb.shape[1], rgb.shape[0]))

    def close(self) -> None:
        """Free the backend, including its GPU memory."""
        if not self._is_closed:
            self._is_closed = True
            self.network.close()

    def _run_network(self, color: np.ndarray, depth: np.ndarray) -> NetworkOutputs:
        try:
            outputs = self.network.run(color, depth)
        except Exception as error:  # each runtime has its own exception classes
            raise BackendError(f"{self.backend} failed: {error}") from error
        for name, values in outputs.items():
            if not np.isfinite(values.sum()):
                raise BackendError(f"{self.backend} gave NaN or infinite values in '{name}'")
        return outputs

    def _create_saliency(self, outputs: NetworkOutputs, image_size: tuple[int, int]) -> Saliency:
        probability, *boundaries = outputs[model_folder.PROBABILITY_OUTPUT]
        boundary = boundaries[0] if boundaries else None
        embedding = outputs.get(model_folder.EMBEDDING_OUTPUT)
        if model_folder.DISTRACTOR_OUTPUT in outputs:
            distractor = outputs[model_folder.DISTRACTOR_OUTPUT][0]
            distractor = cv2.resize(distractor, probability.shape[::-1])
            probability = probability * (distractor <= self.model.distractor_threshold)
        probability = cv2.resize(probability, image_size, interpolation=cv2.INTER_LINEAR)

        parameters = self.model.decoder_parameters
        decoder: InstanceDecoder
        if isinstance(parameters, ProposalParameters):
            mask_logits = outputs[model_folder.INSTANCE_MASKS_OUTPUT]
            quality = outputs[model_folder.INSTANCE_QUALITY_OUTPUT]
            decoder = ProposalDecoder(parameters, mask_logits, quality)
        else:
            decoder = HeuristicDecoder(parameters, boundary, embedding)
        return Saliency(probability > self.threshold, probability, boundary, embedding, decoder)


def _prepare_inputs(
    rgb: np.ndarray, depth: np.ndarray | None, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 colour and float32 depth in metres, resized to this width and height."""
    color = resize_color(rgb, size)
    if depth is None:
        return color, np.zeros(size[::-1], np.float32)
    # OpenCV needs native byte order, and does not take float16.
    depth = depth.astype(np.float32 if depth.dtype.kind == "f" else np.uint16, copy=False)
    return color, convert_depth_to_metres(resize_depth(depth, size))


def _transpose_maps(outputs: NetworkOutputs) -> NetworkOutputs:
    return {
        name: values.swapaxes(1, 2).copy() if values.ndim == 3 else values
        for name, values in outputs.items()
    }
