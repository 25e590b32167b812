"""Packing assets with `dmp-train pack`, and using the library in scenes."""

import shutil

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.distance import pdist
from support import run_command

from dmp_saliency.synthesis.rng import Rng
from dmp_training import cli
from dmp_training.scenes.assets import Assets
from dmp_training.scenes.library import load_model
from dmp_training.scenes.library_builder import MAX_FACE_COUNTS, get_split
from dmp_training.scenes.library_models import (
    compute_rest_poses,
    load_supports,
    make_library_object,
)
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.parts import stack_vertices
from dmp_training.scenes.render import render_scene

RADIUS_M, HEIGHT_M = 0.03, 0.1


def make_block(size, center):
    return trimesh.creation.box(size).apply_translation(center)


def make_labelled_cylinder():
    """Return 12,800 faces with a UV seam. The texture's red rises with the angle about z."""
    u, v = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 161), np.linspace(0, 1, 41)))
    vertices = np.column_stack(
        [RADIUS_M * np.cos(2 * np.pi * u), RADIUS_M * np.sin(2 * np.pi * u), HEIGHT_M * v]
    )
    corners = np.arange(len(u)).reshape(41, 161)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, 1, 162, 0, 162, 161])).reshape(-1, 3)
    image = np.full((64, 256, 3), 100, np.uint8)
    image[..., 0] = np.arange(256)
    visual = trimesh.visual.TextureVisuals(np.column_stack([u, v]), image=Image.fromarray(image))
    return trimesh.Trimesh(vertices, faces, visual=visual, process=False)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    sources, output_directory = (
        tmp_path_factory.mktemp("sources"),
        tmp_path_factory.mktemp("library"),
    )
    (sources / "can").mkdir()
    make_labelled_cylinder().export(sources / "can/model.obj")
    cube, far_cube = (make_block([0.05] * 3, (x, 0, 0)) for x in (0, 0.1))
    (cube + far_cube).export(sources / "pair.obj")
    trimesh.Scene([cube, far_cube]).export(sources / "cubes.glb")
    for name in "Crayola_box", "excluded":
        cube.export(sources / f"{name}.obj")
    # glTF has y up. Three boards of 0.8 by 0.4 m, with their tops at 0.02, 0.42 and 0.82 m.
    boards = [make_block((0.8, 0.02, 0.4), (0, y, 0)) for y in (0.01, 0.41, 0.81)]
    sides = [make_block((0.02, 0.82, 0.4), (x, 0.41, 0)) for x in (-0.41, 0.41)]
    trimesh.Scene(boards + sides).export(sources / "rack.glb")
    cv2.imwrite(str(sources / "room.hdr"), Rng(0).numpy.random((32, 64, 3), np.float32))
    assert not run_command(
        "pack", sources, "--out", output_directory, "--exclude", "^exc", main=cli.main
    )
    return output_directory


def test_pack_separates_models_and_skips_excluded_or_disconnected_ones(library):
    names = sorted(f"{path.parent.name}/{path.stem}" for path in library.rglob("*.npz"))
    assert names == [
        "furniture/rack_0",
        "objects/can_0",
        "objects/cubes_0",
        "objects/cubes_1",
        "panoramas/room",
    ]


def test_decimated_model_keeps_its_size_and_its_texture_across_the_seam(library):
    [mesh] = load_model(next(library.rglob("can_0.npz")))
    assert len(mesh.faces) <= MAX_FACE_COUNTS["objects"]
    assert np.hypot(*mesh.vertices[:, :2].T) == pytest.approx(RADIUS_M, abs=0.0005)
    assert np.ptp(mesh.vertices[:, 2]) == pytest.approx(HEIGHT_M, abs=0.004)
    x, y, _ = mesh.vertices[mesh.faces].mean(1).T
    columns = (mesh.uv[mesh.faces, 0].mean(1) * (mesh.texture.shape[1] - 1)).astype(int)
    angle_errors = 2 * np.pi * (mesh.texture[0, columns, 0] / 255) - np.arctan2(y, x)
    assert np.cos(angle_errors).min() > np.cos(0.15)


def test_held_out_split_keeps_product_variants_together():
    splits = [{get_split(f"Brand{index}_{variant}") for variant in "abc"} for index in range(500)]
    assert all(len(split) == 1 for split in splits)
    assert 30 < splits.count({"held_out"}) < 70


def test_supports_are_the_boards_of_a_rack(library):
    supports = load_supports(next(library.rglob("rack_0.npz")))
    assert [support.center[2] for support in supports] == pytest.approx(
        [0.82, 0.42, 0.02], abs=0.001
    )
    assert [support.headroom for support in supports[1:]] == pytest.approx([0.38] * 2, abs=0.001)
    for support in supports:
        assert support.half_size == pytest.approx((0.39, 0.19), abs=0.025)


def test_rest_poses_agree_with_trimesh():
    # Sheared so far that it topples from its two end faces.
    vertices = make_block((0.02, 0.04, 0.2), (0, 0, 0)).vertices @ np.array(
        [[1, 0, 0], [0, 1, 0], [0.3, 0, 1]]
    )
    transforms, _ = trimesh.convex.convex_hull(vertices).compute_stable_poses()
    expected = -transforms[:, 2, :3]
    cosines = np.array(list(compute_rest_poses(vertices))) @ expected.T
    assert (cosines.max(0) > 0.999).all()
    assert (cosines.max(1) > 0.999).all()


def test_scenes_use_library_objects_in_their_real_size(library, tmp_path):
    for split in library.iterdir():
        shutil.copytree(split, tmp_path, dirs_exist_ok=True)
    assets = Assets.from_directories(library=tmp_path)
    rng = Rng(0)
    models = [make_library_object(Palette(rng, assets), rng) for _ in range(20)]
    diagonals_cm = {round(100 * pdist(stack_vertices(parts)).max()) for parts in models}
    assert diagonals_cm == {9, 12}  # of the 5 cm cubes, and of the cylinder
    assert sum(render_scene(0, index, assets, (96, 72)).instances.any() for index in range(30)) > 20


def test_bad_input_is_named(library, tmp_path):
    def run_pack(*options):
        return run_command("pack", tmp_path, "--out", tmp_path / "output", *options, main=cli.main)

    assert "held_out" in run_command(
        "render", "--out", tmp_path, "--library", library, main=cli.main
    )
    assert "holds no" in run_pack()
    make_block([50] * 3, (0, 0, 0)).export(tmp_path / "millimeters.obj")
    assert "in meters" in run_pack()
    assert "--exclude" in run_pack("--exclude", "(")
    (tmp_path / "room.hdr").write_text("damaged")
    assert "room.hdr is not a readable" in run_pack()
