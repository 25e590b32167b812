"""Images, masks, frame directories and the choice of a reader."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dmp_saliency import InputError, Intrinsics, Settings
from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.io.frame_directory import FrameDirectory
from dmp_saliency.io.images import read_color, read_depth, write_image
from dmp_saliency.io.intrinsics_file import read_intrinsics, write_intrinsics
from dmp_saliency.io.labels import LabelFiles
from dmp_saliency.io.masks import read_labels, read_mask
from dmp_saliency.io.recording import open_recording

MASK = np.zeros((48, 64), bool)
MASK[16:32, 8:40] = True
IDS = MASK * np.uint8(1)
IDS[4:12, 44:60], IDS[36:44, 44:60] = 2, 3
BORDER = cv2.dilate(IDS, np.ones((5, 5))) > IDS
COLOR, DEPTH = np.dstack([IDS * 80] * 3), 1000 - 100 * IDS.astype(np.uint16)
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def create_mask_image(foreground, background):
    pixels = np.where(MASK[..., None], foreground, background)
    return Image.fromarray(pixels.astype(np.uint8).squeeze())


def create_palette_image(indices, *colors):
    image = Image.fromarray(indices)
    image.putpalette([channel for color in colors for channel in color])
    return image


def write_files(root, content_by_path):
    for relative_path, content in content_by_path.items():
        path = root / relative_path
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".npy":
            np.save(path, content)
        else:
            write_image(path, content)
    return root


MASK_IMAGES = {
    "255.png": create_mask_image(255, 0),
    "one.png": create_mask_image(1, 0),
    "1_bit.png": Image.fromarray(MASK),
    "16_bit.png": Image.fromarray(MASK.astype(np.uint16) * 300),
    "palette.png": create_palette_image(MASK.view(np.uint8), (0, 0, 0), (128, 0, 0)),
    "blue.png": create_mask_image(BLUE, 0),
    "opaque.png": create_mask_image((255, 255, 255, 255), (0, 0, 0, 255)),
    "red_on_transparent.png": create_mask_image((255, 0, 0, 255), (255, 255, 255, 0)),
    "black_on_transparent.png": create_mask_image((0, 0, 0, 255), 0),
    "grey_on_transparent.png": create_mask_image((255, 255), (255, 0)),
    "lossy.jpg": create_mask_image(255, 0),
}


@pytest.mark.parametrize("name", MASK_IMAGES)
def test_mask_encodings_are_read(name, tmp_path):
    MASK_IMAGES[name].save(tmp_path / name)
    assert np.array_equal(read_mask(tmp_path / name), MASK)


def test_each_colour_of_a_mask_is_an_instance(tmp_path):
    image = np.zeros((48, 64, 3), np.uint8)
    image[16:32, 8:20], image[16:32, 20:40] = (255, 0, 0), (0, 0, 90)
    Image.fromarray(image).save(tmp_path / "mask.png")
    ids, _ = read_labels(tmp_path / "mask.png")
    assert np.array_equal(ids > 0, MASK)
    assert len(np.unique(ids)) == 3


@pytest.mark.parametrize(
    ("image", "expected_void"),
    [
        (Image.fromarray(IDS * 85), None),
        (Image.fromarray(np.where(BORDER, 255, IDS)), BORDER),
        (create_palette_image(IDS, (255, 255, 255), RED, GREEN, BLUE), None),
        (create_palette_image(3 - IDS, RED, GREEN, BLUE, (0, 0, 0)), None),
        (Image.fromarray(IDS.astype(np.uint16) * 1000), None),
    ],
    ids=["scaled ids", "void border", "white background", "reordered palette", "16 bits"],
)
def test_instance_encodings_are_read(image, expected_void, tmp_path):
    image.save(tmp_path / "mask.png")
    ground_truth = LabelFiles(tmp_path / "mask.png").read()
    id_pairs = set(zip(IDS.flat, ground_truth.instances.flat, strict=True))
    assert np.array_equal(ground_truth.mask, IDS > 0)
    assert len(np.unique(ground_truth.instances)) == len(id_pairs) == 4
    assert np.array_equal(ground_truth.ignore, expected_void)


def test_anti_aliased_edges_are_not_instances(tmp_path):
    write_image(tmp_path / "mask.png", cv2.GaussianBlur(MASK * np.uint8(255), (5, 5), 0))
    ground_truth = LabelFiles(tmp_path / "mask.png").read()
    assert np.count_nonzero(ground_truth.mask != MASK) <= 4
    assert ground_truth.instances is None


@pytest.mark.parametrize(
    "pixels",
    [IDS + 1, cv2.applyColorMap(IDS * 85, cv2.COLORMAP_VIRIDIS), np.where(IDS == 1, 255, IDS)],
    ids=["no zero", "colour map", "solid 255"],
)
def test_ambiguous_mask_is_rejected(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "ambiguous.png")
    with pytest.raises(InputError, match=r"ambiguous\.png"):
        read_mask(tmp_path / "ambiguous.png")


def test_16_bit_depth_is_preserved_and_8_bit_depth_is_rejected(tmp_path):
    Image.fromarray(MASK.astype(np.uint16) * 40000).save(tmp_path / "16.png")
    assert read_depth(tmp_path / "16.png").max() == 40000
    create_mask_image(200, 0).save(tmp_path / "8.png")
    with pytest.raises(InputError, match=r"8\.png has 8 bits"):
        read_depth(tmp_path / "8.png")


def test_exif_rotation_is_rejected(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    create_mask_image((9, 9, 9), 0).save(tmp_path / "rotated.jpg", exif=exif)
    with pytest.raises(InputError, match=r"rotated\.jpg has an EXIF rotation"):
        read_color(tmp_path / "rotated.jpg")


def test_letter_case_suffixes_and_system_files_are_tolerated(frame_directory, caplog):
    color_directory = (frame_directory / "RGB").rename(frame_directory / "rgb")
    Image.open(color_directory / "f1.png").save(color_directory / "f1.JPG")
    (color_directory / "f1.png").unlink()
    for name in ".DS_Store", "Thumbs.db", "._f0.png", "._f0.json":
        (color_directory / name).write_text("system data")
    assert [frame.color.shape for frame in FrameDirectory(frame_directory)] == [(480, 640, 3)] * 3
    assert not caplog.text


def test_frames_are_in_natural_order(frame_directory):
    for role in "RGB", "depth":
        shutil.copy(frame_directory / role / "f0.png", frame_directory / role / "f10.png")
    assert [files.name for files in FrameDirectory(frame_directory).files] == [
        "f0",
        "f1",
        "f2",
        "f10",
    ]


def test_missing_depth_file_invalidates_only_its_frame(frame_directory):
    (frame_directory / "depth/f1.png").unlink()
    first, invalid, last = FrameDirectory(frame_directory)
    assert "f1.png has no depth image" in invalid.cause
    assert (first.name, last.name) == ("f0", "f2")


def test_duplicate_frame_name_is_rejected(frame_directory):
    shutil.copy(frame_directory / "RGB/f0.png", frame_directory / "RGB/f0.jpg")
    with pytest.raises(InputError, match=r"f0\.jpg and f0\.png"):
        FrameDirectory(frame_directory)


def test_reading_without_depth_must_be_requested(frame_directory):
    (frame_directory / "depth").rename(frame_directory / "ranges")
    with pytest.raises(InputError, match="--no-depth"):
        FrameDirectory(frame_directory)
    assert [frame.depth for frame in FrameDirectory(frame_directory, use_depth=False)] == [None] * 3


@pytest.mark.parametrize("name", ["RGB/f3.ppm", "GT/f3.npy", "ignore/f0_ignore.png"])
def test_unread_file_is_logged(frame_directory, caplog, name):
    write_files(frame_directory, {name: "data"})
    assert len(FrameDirectory(frame_directory)) == 3
    assert name in caplog.text


LAYOUTS = {
    "suffixes": {"0001-color.png": COLOR, "0001-depth.png": DEPTH, "0001-label.png": IDS},
    "7-Scenes": {"frame-01.color.png": COLOR, "frame-01.depth.png": DEPTH},
    "prefixes": {"rgb/rgb_7.png": COLOR, "depth/depth_7.png": DEPTH, "masks/mask_7.png": IDS},
    "npy": {
        "color/a.png": COLOR,
        "aligned_depth/a.npy": DEPTH.astype(np.int32),
        "aligned_depth/a.png": COLOR,
    },
    "TIFF": {"images/a.png": COLOR, "depth/a.tiff": DEPTH / np.float32(1000)},
    "TUM": {
        "rgb/1305031102.175304.png": COLOR,
        "depth/1305031102.160407.png": DEPTH * 5,
        "depth/1305031102.226738.png": DEPTH,
        "rgb.txt": "",
        "depth.txt": "",
    },
    "BOP": {
        "rgb/000003.png": COLOR,
        "depth/000003.png": DEPTH * 10,
        **{f"mask_visib/000003_00000{index}.png": index + 1 == IDS for index in range(3)},
        "scene_camera.json": '{"3": {"cam_K": [60,0,32,0,60,24,0,0,1], "depth_scale": 0.1}}',
    },
    "single": {"color.png": COLOR, "depth.png": DEPTH, "mask.png": IDS},
    "single with extras": {
        "RGB.png": COLOR,
        "depth.npy": DEPTH,
        "depth_colormap.png": COLOR,
        "workspace_mask.png": MASK,
    },
    "single with a colour preview": {
        "color.png": COLOR,
        "depth.png": DEPTH,
        "depth_color.png": COLOR,
    },
    "single with a noun": {"color_image.png": COLOR, "depth_image.png": DEPTH},
    "single unmarked colour": {"image.png": COLOR, "depth.png": DEPTH},
    "unmarked colour": {"scene.png": COLOR, "scene_depth.png": DEPTH},
    "data set metadata": {"rgb/a.png": COLOR, "depth/a.png": DEPTH, "metadata.yaml": "fps: 30"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_are_read(name, tmp_path):
    directory = open_recording(write_files(tmp_path, LAYOUTS[name]), Settings())
    (frame,) = directory
    assert np.array_equal(frame.color, COLOR)
    assert np.allclose(convert_depth_to_metres(frame.depth), DEPTH / 1000)
    assert frame.intrinsics == (Intrinsics(64, 48, 60, 60, 32, 24) if name == "BOP" else None)
    if name in ("suffixes", "prefixes", "BOP", "single"):
        assert np.array_equal(directory.get_labelled_files()[0].labels.read().instances, IDS)
    else:
        assert directory.files[0].labels is None


@pytest.mark.parametrize("name", ["a.pcd", "a.npz", "a.ply", "a.mp4", "a.svo2", "color.png", "a"])
def test_unsupported_file_is_rejected_with_the_supported_inputs(tmp_path, name):
    (tmp_path / name).write_bytes(b"data")
    with pytest.raises(InputError, match=r"unsupported file type.*\.mcap.*color\.png") as error:
        open_recording(tmp_path / name, Settings())
    assert Path(name).suffix in str(error.value)


def test_directory_of_unsupported_files_is_rejected_with_their_type(tmp_path):
    with pytest.raises(InputError, match=r"it has \.pcd files.*RGB/ and depth/"):
        open_recording(write_files(tmp_path, {"a.pcd": "data"}), Settings())


def test_intrinsics_round_trip(tmp_path):
    fisheye = Intrinsics(640, 480, 300.5, 301.5, 320.5, 240.5, (0.1, 0, 0, 0), fisheye=True)
    for intrinsics in fisheye, fisheye.crop_to_region(300, 10, 100, 100):
        write_intrinsics(tmp_path / "intrinsics.json", intrinsics)
        assert read_intrinsics(tmp_path / "intrinsics.json") == intrinsics


INTRINSICS = {"width": 640, "height": 480, "fx": 500, "fy": 500, "cx": 320, "cy": 240}


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (INTRINSICS | {"fx": "500,5"}, "'fx' is \"500,5\""),
        (INTRINSICS | {"fy": float("nan")}, "'fy' is NaN"),
        (INTRINSICS | {"cy": None}, "'cy' is null"),
        (INTRINSICS | {"fisheye": "false"}, "'fisheye' must be true or false"),
        ({"K": [500, 0, 320]}, "it has no 'width'"),
        ([500, 0, 320], "not an object"),
    ],
)
def test_invalid_intrinsics_name_the_key(tmp_path, content, expected_message):
    (tmp_path / "intrinsics.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=expected_message):
        read_intrinsics(tmp_path / "intrinsics.json")


def test_unknown_intrinsics_key_is_logged(tmp_path, caplog):
    (tmp_path / "intrinsics.json").write_text(json.dumps(INTRINSICS | {"coeffs": [0.1] * 5}))
    assert not read_intrinsics(tmp_path / "intrinsics.json").distortion
    assert "ignoring coeffs" in caplog.text
