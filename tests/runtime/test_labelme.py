"""labelme files, alone and among mask images."""

import json
import shutil

import numpy as np
import pytest

from dmp_saliency import InputError
from dmp_saliency.io.images import write_image
from dmp_saliency.io.labelme import read_labelme, write_labelme
from dmp_saliency.io.labels import find_labels, load_label_directory


def create_shape(shape_type, points, label="part", group_id=None):
    return {"label": label, "points": points, "shape_type": shape_type, "group_id": group_id}


def create_square(left, label="part", group_id=None):
    return create_shape("rectangle", [[left, 0], [left + 9, 9]], label, group_id)


def write_shapes(path, *shapes, **fields):
    content = {"shapes": shapes, "imageWidth": 640, "imageHeight": 480, **fields}
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("shape_type", "points", "expected_area"),
    [
        ("polygon", [[10, 10], [110, 10], [10, 110]], 100 * 100 / 2),
        ("polygon", [[10, 10], [109, 10]], 100),
        ("polygon", [[10, 10]], 1),
        ("rectangle", [[59, 29], [10, 10]], 50 * 20),
        ("circle", [[100, 100], [130, 140]], np.pi * 50**2),
        ("line", [[10, 20], [109, 20]], 100 * 10),
        ("linestrip", [[10, 20], [109, 20], [109, 119]], 200 * 10),
        ("point", [[50, 50]], np.pi * 5.5**2),
    ],
)
def test_shape_has_its_geometric_area(tmp_path, shape_type, points, expected_area):
    ids, _, _ = read_labelme(write_shapes(tmp_path / "a.json", create_shape(shape_type, points)))
    assert np.count_nonzero(ids) == pytest.approx(expected_area, rel=0.05)


def test_group_id_alone_defines_an_object(tmp_path):
    shapes = [
        create_square(0, "mug", 0),
        create_square(10, "handle", 0),
        create_square(20, "mug", 2),
        create_square(30, "mug", "2"),
        create_square(40, "mug"),
        create_square(50, "mug"),
        create_square(60, "Hand", 0),
        create_square(70, "ignore", 2),
    ]
    ids, ignore, distractor_mask = read_labelme(write_shapes(tmp_path / "a.json", *shapes))
    assert ids[5, 5:80:10].tolist() == [1, 1, 2, 2, 3, 4, 0, 0]
    assert np.flatnonzero(distractor_mask[5]).tolist() == list(range(60, 70))
    assert np.flatnonzero(ignore[5]).tolist() == list(range(70, 80))


@pytest.mark.parametrize(
    "shape",
    [
        create_shape("cuboid", [[0, 0], [5, 5]]),
        create_shape("polygon", []),
        create_shape("polygon", [[0, 0], [5, float("nan")], [5, 0]]),
        create_shape("polygon", [[0, 0], [5, 1e12], [5, 0]]),
        {"label": "part"},
    ],
)
def test_invalid_shape_is_named_by_index(tmp_path, shape):
    with pytest.raises(InputError, match=r"a\.json has an invalid shape at index 1"):
        read_labelme(write_shapes(tmp_path / "a.json", create_square(0), shape))


def test_written_polygons_preserve_holes_and_disjoint_parts(tmp_path):
    labels = np.zeros((60, 90), np.uint8)
    labels[5:55, 5:55], labels[5:20, 65:85], labels[35:55, 65:85] = 1, 2, 2
    labels[20:40, 20:40] = 0
    ids, _, _ = read_labelme(write_labelme(tmp_path / "a.png", labels, ""))
    assert np.mean(ids == labels) > 0.99


@pytest.mark.parametrize("content", ["", "\n", "{}", '{"version": "5.0.1", "fla', "\0" * 64])
def test_corrupt_file_beside_a_frame_is_reported(frame_directory, content):
    shutil.rmtree(frame_directory / "GT")
    (frame_directory / "RGB/f1.json").write_text(content)
    for labels in find_labels(frame_directory), load_label_directory(frame_directory / "RGB"):
        with pytest.raises(InputError, match=r"f1\.json is not a valid labelme file"):
            labels["f1"].read()


def test_other_json_files_are_not_labels(frame_directory):
    (frame_directory / "RGB/f1.json").write_text('{"exposure": 10}')
    (frame_directory / "log.json").write_text('{"line": 1}\n{"line": 2}')
    assert [files.labelme for files in find_labels(frame_directory).values()] == [None] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label_path", ["", "GT"])
def test_labelme_file_among_masks_adds_to_them(frame_directory, label_path, encoding):
    (frame_directory / "GT/f0.png").unlink()
    path = write_shapes(frame_directory / "GT/f0.json", create_square(0))
    path.write_text(path.read_text(), encoding)
    labels = load_label_directory(frame_directory / label_path)
    assert sorted(labels) == ["f0", "f1", "f2"]
    assert np.count_nonzero(labels["f0"].read().mask) == 100


def test_labelme_file_and_mask_of_one_frame_conflict(frame_directory):
    write_shapes(frame_directory / "GT/f0.json", create_square(0), imagePath="../RGB/f0.png")
    with pytest.raises(InputError, match=r"f0\.json and .*f0\.png both hold"):
        load_label_directory(frame_directory / "GT")


def test_source_images_beside_labelme_files_are_not_masks(frame_directory):
    write_image(frame_directory / "RGB/f0.png", np.zeros((480, 640, 3), np.uint8))
    write_shapes(frame_directory / "RGB/f0.json", create_square(0), imagePath="f0.png")
    labels = load_label_directory(frame_directory / "RGB")
    assert [files.paths for files in labels.values()] == [[frame_directory / "RGB/f0.json"]]


def test_labelme_file_without_a_frame_is_kept_for_reporting(frame_directory):
    path = write_shapes(frame_directory / "RGB/renamed.json", create_square(0))
    assert find_labels(frame_directory)["renamed"].labelme == path


def test_masks_may_be_named_like_colour_images(tmp_path):
    write_image(tmp_path / "rgb_1.png", np.eye(8, dtype=bool))
    assert list(load_label_directory(tmp_path)) == ["rgb_1"]
