"""Selects photographs from DUTS-TR by their subject: graspable objects, people, or scenery."""

import shutil
from pathlib import Path

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.io.images import read_grey, write_image
from dmp_saliency.io.layouts import check_paired, find_subdirectory_images

# ImageNet classes, which most file names start with: food, crockery, bottles, balls and gadgets.
# Clothes, helmets and sports gear are omitted, as their masks include the wearer.
GRASPABLE_CLASSES = frozenset(
    """
    n03063599 n03085013 n03196217 n03211117 n03314780 n03400231 n03445777 n03584254 n03642806
    n03690938 n03764736 n03775546 n03782006 n03793489 n03797390 n03832673 n03908618 n03908714
    n03916031 n03950228 n04004767 n04026417 n04074963 n04116512 n04131690 n04254120 n04263257
    n04332243 n04392985 n04442312 n04542943 n04557648 n04591713 n07693725 n07695742 n07697313
    n07697537 n07714571 n07718472 n07718747 n07720875 n07739125 n07742313 n07745940 n07747607
    n07749582 n07753113 n07753275 n07753592 n07768694 n07873807 n07930864
    """.split()  # noqa: SIM905
)
# Hats, helmets, ties, sunglasses, skirts and instruments, whose masks include the person.
PEOPLE_CLASSES = frozenset(
    """
    n03770439 n03127747 n03379051 n03124170 n04259630 n04591157 n04356056 n04509417 n04536866
    n03372029 n03272010 n04141076 n03838899 n03394916 n02883205 n10148035 n09835506 n03494278
    """.split()  # noqa: SIM905
)
# Cabinets, sofas, chairs, appliances, vehicles, and the buildings of the SUN database.
SCENERY_CLASSES = frozenset(
    """
    n03337140 n04344873 n04256520 n03131574 n03125729 n04099969 n03891251 n03376595 n04070727
    n04554684 n04330267 n03207941 n03201208 n03001627 n02828884 n04429376 n04380533 n04517823
    n03769881 n03770679 n04487081 n06874185 sun
    """.split()  # noqa: SIM905
)
MIN_SOLIDITY = 0.96
"""A component's area over its convex hull's. Lower admits touching objects as one instance."""
CLASSES_BY_SUBJECT = {
    "objects": GRASPABLE_CLASSES,
    "people": PEOPLE_CLASSES,
    "scenery": SCENERY_CLASSES,
}


def copy_photographs(duts_directory: Path, output_directory: Path, subject: str) -> int:
    """Write one subject's photographs as frames without depth, and return their count.

    People and scenery get an empty mask, and their salient region goes to never/.
    """
    photos, masks = (
        find_subdirectory_images(duts_directory, ("DUTS-TR-Image",)),
        find_subdirectory_images(duts_directory, ("DUTS-TR-Mask",)),
    )
    selected = {
        stem: path
        for stem, path in photos.items()
        if stem.split("_")[0] in CLASSES_BY_SUBJECT[subject]
    }
    if not selected:
        raise InputError(
            f"{duts_directory} has no DUTS-TR photographs in a DUTS-TR-Image/ directory"
        )
    check_paired(selected, masks, "a mask")
    (output_directory / "RGB").mkdir(parents=True, exist_ok=True)
    for stem, photo in selected.items():
        salient = read_grey(masks[stem]) > 127
        write_image(output_directory / "GT" / f"{stem}.png", salient & (subject == "objects"))
        if subject != "objects":
            write_image(output_directory / "never" / f"{stem}.png", salient)
        elif (instances := _separate_objects(salient)) is not None:
            write_image(output_directory / "instances" / f"{stem}.png", instances)
        shutil.copyfile(photo, output_directory / "RGB" / photo.name)
    return len(selected)


def _separate_objects(salient: np.ndarray) -> np.ndarray | None:
    """Return the mask's components as instances, if each is convex enough to be one object."""
    contours, _ = cv2.findContours(
        salient.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    if any(
        cv2.contourArea(contour) < MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(contour))
        for contour in contours
    ):
        return None
    return cv2.connectedComponents(salient.view(np.uint8))[1].astype(np.uint16)
