"""The scene generator: rasterization, lighting, sensor models, layouts and the `render` command."""

import numpy as np
import pytest
import trimesh
from support import run_command

from dmp_saliency import Frame, Intrinsics, Pipeline, Saliency
from dmp_saliency.io.frame_directory import FrameDirectory
from dmp_saliency.io.images import write_image
from dmp_saliency.synthesis import sensors
from dmp_saliency.synthesis.rng import Rng
from dmp_training import cli
from dmp_training.scenes import camera_effects, kernels, lighting, objects
from dmp_training.scenes.assets import Assets, load_mesh
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import make_box, make_lathe, make_sphere
from dmp_training.scenes.packing import place_small_parts
from dmp_training.scenes.parts import (
    Camera,
    Material,
    Part,
    Support,
    compute_bounds,
    compute_size,
    make_alignment_rotation,
    make_look_at_axes,
    make_part,
    stack_vertices,
)
from dmp_training.scenes.piles import Pile, RigidBody
from dmp_training.scenes.render import render_scene

GRAY = Material(np.full((2, 2, 3), 128, np.uint8))
AMBIENT = lighting.Ambient(strength=0.5, occlusion=0)
SMALL_SIZE = (96, 72)


def make_body(mesh):
    return RigidBody([make_part(mesh, GRAY)])


def test_rasterized_depth_is_exact_on_a_plane_that_extends_behind_the_camera():
    corners = np.array([(-50, 0.5, -50), (50, 0.5, -50), (0, 0.5, 500)], float)
    inverse_depth, face_indices = kernels.rasterize_faces(
        corners, np.array([[0, 1, 2]]), 40.0, 41, 31
    )
    ray_slopes = np.arange(1, 16)[:, None] / 40
    assert np.allclose(inverse_depth[16:], ray_slopes / 0.5, rtol=1e-5)
    assert (face_indices[:15] == -1).all()


def test_scene_depends_on_the_seed_alone():
    first, repeated, other = (render_scene(seed, 3, Assets(), SMALL_SIZE) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first[:4], repeated[:4]))
    assert not np.array_equal(first.color, other.color)


def test_render_writes_varied_frames_without_assets(tmp_path):
    arguments = "--out", tmp_path, "--count", 50, "--size", *SMALL_SIZE, "--workers", 1
    assert not run_command("render", *arguments, main=cli.main)
    directory, object_counts = FrameDirectory(tmp_path), []
    for frame, files in zip(directory, directory.files, strict=True):
        ground_truth = files.labels.read()
        assert np.array_equal(ground_truth.instances > 0, ground_truth.mask)
        assert frame.depth.dtype == np.uint16
        object_counts.append(len(np.unique(ground_truth.instances)) - 1)
    assert (len(object_counts), min(object_counts)) == (50, 0)
    assert max(object_counts) > 10


@pytest.mark.parametrize("factory", objects.OBJECT_WEIGHTS, ids=lambda factory: factory.__name__)
def test_procedural_objects_have_graspable_sizes(factory):
    for seed in range(8):
        rng = Rng(seed)
        size = compute_size(factory(Palette(rng, Assets()), rng))
        assert 0.002 < size.min() <= size.max() < 0.7


def test_user_assets_change_the_scenes(tmp_path, frame_directory):
    def render_colors(assets):
        return [render_scene(1, index, assets, SMALL_SIZE).color for index in range(8)]

    (tmp_path / "meshes").mkdir()
    trimesh.creation.cone(10, 40).export(tmp_path / "meshes/part.STL")
    procedural_colors = render_colors(Assets())
    directories = {
        "meshes": tmp_path / "meshes",
        "textures": frame_directory / "RGB",
        "photos": frame_directory / "RGB",
        "cutouts": frame_directory,
    }
    for role, directory in directories.items():
        assert not np.array_equal(
            render_colors(Assets.from_directories(**{role: directory})), procedural_colors
        )
    error = run_command(
        "render", "--out", tmp_path / "output", "--meshes", frame_directory, main=cli.main
    )
    assert "holds no" in error


@pytest.mark.parametrize(
    "solid", [make_box(0.12, 0.07, 0.06).rotate(z=0.5), make_sphere(0.04).translate(z=0.04)]
)
def test_pipeline_recovers_the_visible_centroid_from_simulated_depth(solid):
    position = np.array([0.1, -0.45, 0.55])
    camera = Camera(position, make_look_at_axes(-position), 570.0, 640, 480)
    table = make_box(3, 3, 0.1).translate(z=-0.1)
    parts = [
        Part(mesh, GRAY, mesh.vertices, instance) for instance, mesh in enumerate([table, solid])
    ]
    view = lighting.render_view(Rng(0), parts, camera, [], AMBIENT)
    mask = view.instances > 0
    rows, columns = np.nonzero(mask)
    rays = np.stack([(columns - 319.5) / 570, (rows - 239.5) / 570, np.ones(len(rows))], axis=1)
    expected_centroid = (rays / view.inverse_depth[mask][:, None]).mean(0)

    class GroundTruthSegmenter:
        def predict(self, rgb, depth):
            return Saliency(mask, mask.astype(np.float32), np.zeros((4, 4), np.float32))

    errors, intrinsics = [], Intrinsics(640, 480, 570, 570, 319.5, 239.5)
    for seed in range(15):
        depth = sensors.simulate_depth_camera(Rng(seed), view, camera.focal)
        frame = Frame("", np.zeros((480, 640, 3), np.uint8), depth, intrinsics)
        centroid = Pipeline(segmenter=GroundTruthSegmenter()).process(frame).target_box.centroid
        errors.append(np.linalg.norm(centroid - expected_centroid))
    assert np.median(errors) < 0.005
    # Some of these sensors are misregistered, which no estimate can undo.
    assert max(errors) < 0.015, errors


def test_textured_mesh_keeps_its_texture_orientation(tmp_path):
    image = np.zeros((8, 8, 3), np.uint8)
    image[:4, :, 0] = image[4:, :, 2] = 255
    write_image(tmp_path / "red_over_blue.png", image)
    (tmp_path / "a.mtl").write_text("newmtl a\nmap_Kd red_over_blue.png\n")
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0.1\nvt 1 0.1\nvt 0 0.9\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\nusemtl a\n{corners}f 1/1 2/2 3/3\n")
    [mesh] = load_mesh(tmp_path / "a.obj")
    rows = (mesh.uv[:, 1] * len(mesh.texture)).astype(int)
    assert mesh.texture[rows, 0].argmax(1).tolist() == [0 if y else 2 for y in mesh.vertices[:, 1]]


def test_warm_lamp_casts_a_cool_shadow_and_red_object_tints_the_table(monkeypatch):
    for name in "DAPPLED_PROBABILITY", "BOUNCE_PROBABILITY", "DARK_ROOM_PROBABILITY":
        monkeypatch.setattr(lighting, name, 0)
    position = np.array([0, -0.3, 0.5])
    camera = Camera(position, make_look_at_axes(-position), 200.0, 160, 120)
    table, sphere = make_box(3, 3, 0.1).translate(z=-0.1), make_sphere(0.05).translate(z=0.05)
    red = Material(np.full((2, 2, 3), (250, 9, 9), np.uint8))
    parts = [Part(table, GRAY, table.vertices), Part(sphere, red, sphere.vertices, 1)]

    def measure_table(tint):
        lamp = lighting.Lamp(np.array([0.8, 0, 1]), 1, 1, True, tint)
        view = lighting.render_view(Rng(0), parts, camera, [lamp], AMBIENT)
        red, green, blue = view.radiance[view.instances == 0].T
        return red / blue, green

    red_to_blue, brightness = measure_table((1.4, 1, 0.7))
    assert red_to_blue[brightness.argmin()] == pytest.approx(1, abs=0.02)
    assert np.median(red_to_blue) > 1.2
    monkeypatch.setattr(lighting, "BOUNCE_PROBABILITY", 1)
    red_to_blue, _ = measure_table((1, 1, 1))
    assert red_to_blue.max() > 1.2
    assert np.median(red_to_blue) == pytest.approx(1, abs=0.02)


def test_panorama_lamps_and_ambient_light_come_from_its_window():
    radiance = np.full((32, 64, 3), 0.001, np.float32)
    radiance[7:9, 47:49] = 100  # 45 degrees up, a quarter turn to the right of +y
    lamps, irradiance = lighting.fit_panorama_lighting(Rng(0), radiance)
    window = np.array([1, 0, 1]) / np.sqrt(2)
    assert all(lamp.position @ window > 0.99 * np.linalg.norm(lamp.position) for lamp in lamps)
    assert (irradiance @ (*window, 1) > 3 * irradiance @ (*-window, 1)).all()


def test_alignment_rotation_handles_opposite_directions():
    direction = np.array([0.0, 0.0, 1.0])
    assert np.allclose(make_alignment_rotation(direction, -direction) @ direction, -direction)


def test_dropped_objects_rest_on_a_box_and_inside_a_bowl():
    pile, cube = Pile(Support(0.5, 0.5, center=(1, 0, 0.2))), make_body(make_box(0.02, 0.02, 0.02))
    bowl = make_lathe([(0, 0), (0.1, 0), (0.1, 0.08), (0.09, 0.08), (0.09, 0.01), (0, 0.01)])
    for x, base, expected_z in (-0.2, make_box(0.1, 0.1, 0.05), 0.25), (0.2, bowl, 0.21):
        assert pile.drop_body(make_body(base), np.array([x, 0]))
        assert pile.drop_body(cube, np.array([x, 0]))
        assert compute_bounds(pile.objects[-1])[0] == pytest.approx((0.99 + x, -0.01, expected_z))


@pytest.mark.parametrize("axis", [0, 1])
def test_overhanging_plank_leans_from_a_box_to_the_support(axis):
    pile = Pile(Support(0.5, 0.5))
    pile.drop_body(make_body(make_box(0.1, 0.1, 0.05)), np.zeros(2))
    plank = make_body(make_box(0.3, 0.04, 0.01).rotate(z=axis * np.pi / 2))
    assert not pile.compute_tilt(plank, np.zeros(2)).any()
    position = 0.12 * np.eye(2)[axis]
    assert pile.drop_body(pile.tilt_body(plank, position), position)
    vertices = stack_vertices(pile.objects[-1])
    assert vertices[vertices[:, axis] > 0.2, 2].min() < 0.02
    assert vertices[vertices[:, axis] < 0.05, 2].min() > 0.05


def test_pile_refuses_what_exceeds_its_walls_or_headroom():
    pile = Pile(Support(0.1, 0.1, headroom=0.1, has_walls=True))
    assert not pile.drop_body(make_body(make_box(0.25, 0.05, 0.05)), np.zeros(2))
    cube = make_body(make_box(0.06, 0.06, 0.06))
    assert pile.drop_body(cube, np.array([1.0, 0]))
    assert compute_bounds(pile.objects[0])[1][0] == pytest.approx(0.1)
    assert not pile.drop_body(cube, np.array([1.0, 0]))


def test_small_parts_stay_on_their_support():
    support = Support(0.1, 0.06, center=(0.3, 0, 0.1))
    parts = [
        part
        for seed in range(10)
        for object_parts in place_small_parts(
            Palette(Rng(seed), Assets()), support, np.zeros(2), 0.5
        )
        for part in object_parts
    ]
    lower, upper = compute_bounds(parts)
    assert (lower >= (0.2, -0.06, 0.1 - 1e-9)).all()
    assert (upper <= (0.4, 0.06, 0.14)).all()


def test_short_range_depth_ends_behind_the_objects(monkeypatch):
    monkeypatch.setattr(camera_effects, "SHORT_RANGE_PROBABILITY", 1)
    depth = np.array([[600, 700, 800, 1200, 3000]], np.uint16)
    limited = camera_effects.limit_depth_range(Rng(0), depth, (depth > 650) & (depth < 900))
    assert limited.dtype == np.uint16
    assert limited[0, [0, 1, 3, 4]].tolist() == [600, 700, 0, 0]
