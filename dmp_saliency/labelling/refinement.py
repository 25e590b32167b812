"""Refines pseudo-labels with SAM 2.1, which is slow but follows edges more closely."""

import os

import cv2
import numpy as np

from dmp_saliency.errors import ModelError

HUB_MODEL = "facebook/sam2.1-hiera-tiny"
MIN_REFINEMENT_IOU = 0.5
"""At or below this IoU, SAM has segmented another object, and the pseudo-label is kept."""


class SamSegmenter:
    """SAM 2.1 from a directory or a hub name. Raises ModelError if it cannot be loaded."""

    def __init__(self, location: str) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from transformers import Sam2Model, Sam2Processor

        try:
            self._model = Sam2Model.from_pretrained(location).eval().requires_grad_(False)
            self._processor = Sam2Processor.from_pretrained(location)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot load SAM 2.1 from --sam-model {location}: {error}") from error

    def predict_masks(self, color: np.ndarray, boxes: list[list[int]]) -> list[np.ndarray]:
        """Return a bool (H, W) mask for each box, given as left, top, right and bottom pixels."""
        inputs = self._processor(images=color.copy(), input_boxes=[boxes], return_tensors="pt")
        all_logits = self._model(**inputs, multimask_output=False).pred_masks[0, :, 0].numpy()
        return [cv2.resize(logits, color.shape[1::-1]) > 0 for logits in all_logits]


def refine_instances(color: np.ndarray, labels: np.ndarray, sam: SamSegmenter) -> np.ndarray:
    """Return (H, W) instance ids, with SAM's mask for each object on which the two agree."""
    # Largest first, so that an object that lies on another is not overwritten.
    ids, areas = np.unique(labels[labels > 0], return_counts=True)
    masks = {instance_id: labels == instance_id for instance_id in ids[np.argsort(-areas)]}
    if not masks:
        return labels
    rectangles = (cv2.boundingRect(mask.view(np.uint8)) for mask in masks.values())
    boxes = [[left, top, left + width, top + height] for left, top, width, height in rectangles]
    sam_masks = sam.predict_masks(color, boxes)
    refined_labels = np.zeros_like(labels)
    for (instance_id, mask), sam_mask in zip(masks.items(), sam_masks, strict=True):
        iou = np.count_nonzero(sam_mask & mask) / np.count_nonzero(sam_mask | mask)
        refined_labels[sam_mask if iou > MIN_REFINEMENT_IOU else mask] = instance_id
    return refined_labels
