"""Robot descriptions: parsing, meshes, convex decomposition and collision queries."""

import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
import trimesh
from scipy.optimize import linprog
from scipy.spatial.transform import Rotation
from urdf_builder import build_box, build_link, build_mesh, build_urdf

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.transforms import make_transform
from dmp_saliency.robot import urdf_process
from dmp_saliency.robot.collision import CollisionGeometry
from dmp_saliency.robot.model import PosedPolytope
from dmp_saliency.robot.urdf import read_robot_name, read_urdf

SIZE = np.array([0.1, 0.2, 0.3])
BOX_LINK = build_link("base", build_box(SIZE))
BOX_URDF = build_urdf(BOX_LINK)
ACCEPTED_URDFS = {
    "undeclared prefix": build_urdf(BOX_LINK, '<gazebo><sensor:camera a:b="1"/></gazebo>'),
    "default namespace": build_urdf(BOX_LINK, attributes='xmlns="http://www.ros.org"'),
    "dashes in a comment": build_urdf('<!-- a -- <link name="b"> --->', BOX_LINK),
    "late declaration": f'\n<!-- generated --><?xml version="1.0"?>{BOX_URDF}',
    "byte order mark": f'\ufeff<?xml version="1.0" encoding="utf-16"?>{BOX_URDF}',
    "unescaped characters": build_urdf(BOX_LINK, '<gazebo a="x & y < z">&& &nbsp;\x01</gazebo>'),
    "trailing text": f"{BOX_URDF}text\0",
    "other top-level elements": f'<other/>{BOX_URDF}<robot name="second"/>',
    "unquoted attribute": BOX_URDF.replace('"robot"', "robot"),
    "CDATA": build_urdf('<gazebo><![CDATA[<link name="b"> & ]]></gazebo>', BOX_LINK),
    "HTML tags": build_urdf(
        "<title/><script><a/></script>", BOX_LINK.replace("link", "Link"), BOX_LINK
    ),
    "unknown attribute": BOX_URDF.replace("<box ", '<box name="palm" '),
    "second shape": BOX_URDF.replace("</geometry>", '<sphere radius="9"/></geometry>'),
    "negative size": BOX_URDF.replace('"0.1', '"-0.1'),
}
REJECTED_URDFS = {
    "truncated": BOX_URDF.removesuffix("</robot>"),
    "mismatched tags": build_urdf(BOX_LINK, "<a></b>"),
    "SDF": '<sdf version="1.6"><model name="robot"/></sdf>',
    "joint without a child": build_urdf(BOX_LINK, '<joint name="j" type="fixed"/>'),
    "path": "/opt/robot.urdf",
}
INVALID_SHAPES = {
    '<cone radius="1"/>': "<cone> is not one of mesh, box",
    "<box/>": '<box size=""> must be 3',
    '<sphere radius="${radius}"/>': 'radius="${radius}"',
    '<cylinder radius="nan" length="1"/>': 'radius="nan"',
    '<mesh filename="package://absent/a.stl"/>': "package://absent/a.stl cannot be found",
    f'<mesh filename="{__file__}"/>': "cannot be read",
    "": "<geometry> is missing or empty",
}


def get_bounds(model, link="base"):
    corners = np.vstack(
        [
            trimesh.transform_points(polytope.bounding_corners, polytope.origin)
            for polytope in model.polytopes
            if polytope.link == link
        ]
    )
    return np.array([corners.min(0), corners.max(0)])


def compute_distances(model, points):
    """Return each point's distance to the model's nearest plane set, negative inside."""
    return np.min(
        [
            (points @ polytope.normals.T - polytope.support_distances).max(1)
            for polytope in model.polytopes
        ],
        axis=0,
    )


def read_mesh(mesh, path, attributes=""):
    mesh.export(path)
    return read_urdf(build_urdf(build_link("base", build_mesh(path, attributes))))


@pytest.mark.parametrize("text", ACCEPTED_URDFS.values(), ids=ACCEPTED_URDFS)
def test_description_that_urdfdom_accepts_is_read(text):
    model = read_urdf(text)
    assert (model.name, read_robot_name(text), model.shape_errors) == ("robot", "robot", ())
    assert len(model.polytopes) == 1
    assert np.allclose(get_bounds(model), [-SIZE / 2, SIZE / 2])


@pytest.mark.parametrize("text", REJECTED_URDFS.values(), ids=REJECTED_URDFS)
def test_description_that_urdfdom_rejects_is_an_error(text):
    with pytest.raises(InputError, match="not a readable URDF"):
        read_urdf(text)


@pytest.mark.skipif(not shutil.which("check_urdf"), reason="liburdfdom-tools is not installed")
def test_cases_agree_with_check_urdf(tmp_path):
    for name, text in {**ACCEPTED_URDFS, **REJECTED_URDFS}.items():
        (tmp_path / "case.urdf").write_text(text, encoding="utf-8")
        result = subprocess.run(["check_urdf", tmp_path / "case.urdf"], capture_output=True)
        assert (result.returncode == 0) == (name in ACCEPTED_URDFS), name


@pytest.mark.parametrize(("geometry", "message"), INVALID_SHAPES.items(), ids=range(7))
def test_invalid_shape_is_named_and_the_other_links_are_kept(geometry, message):
    model = read_urdf(build_urdf(BOX_LINK, build_link("tool", geometry)))
    (error,) = model.shape_errors
    assert model.links == ["base"]
    assert "link 'tool'" in error
    assert message in error


def test_every_link_is_kept_and_links_below_a_movable_joint_are_moving():
    box = build_box((2, 1, 0.1))
    tool = build_link("tool", box, "fixed").replace('parent link="base"', 'parent link="arm"')
    placeholder = build_link("tcp", '<sphere radius="0"/>', "fixed")
    links = BOX_LINK, tool, build_link("arm", box), build_link("table", box, "fixed"), placeholder
    model = read_urdf(build_urdf(*links))
    assert model.links == ["base", "tool", "arm", "table"]
    assert (model.moving_links, model.shape_errors) == ({"arm", "tool"}, ())


@pytest.mark.parametrize(
    ("version", "orientation", "size", "message"),
    [
        ("1.0", 'rpy="1.5707963 0 1.5707963"', (0.3, 0.1, 0.2), ""),
        ("1.1", 'quat_xyzw="0.5 0.5 0.5 0.5"', (0.3, 0.1, 0.2), ""),
        ("1.2", 'quat_xyzw="0 0 2 2"', (0.2, 0.1, 0.3), ""),
        ("1.0", 'quat_xyzw="0 0 2 2"', (0.1, 0.2, 0.3), 'version="1.1"'),
    ],
)
def test_origin_is_applied(version, orientation, size, message):
    link = build_link("base", build_box(SIZE), origin=f'<origin xyz="1 2 3" {orientation}/>')
    model = read_urdf(build_urdf(link, attributes=f'version="{version}"'))
    assert np.allclose(get_bounds(model), np.outer([-0.5, 0.5], size) + np.array([1, 2, 3]))
    assert [message in error for error in model.shape_errors] == [True] * bool(message)


@pytest.mark.parametrize(
    ("geometry", "size"),
    [
        ('<sphere radius="0.1"/>', (0.2, 0.2, 0.2)),
        ('<cylinder radius="0.5" length="0.02"/>', (1, 1, 0.02)),
        ('<capsule radius="0.1" length="0.3"/>', (0.2, 0.2, 0.5)),
        ('<box size="1 2 0"/>', (1, 2, 0)),
    ],
)
def test_primitives_have_their_size(geometry, size):
    model = read_urdf(build_urdf(build_link("base", geometry)))
    assert np.allclose(get_bounds(model), np.outer([-0.5, 0.5], size), atol=0.001)


def test_meshes_are_found_scaled_and_used_from_visuals(tmp_path, monkeypatch):
    (tmp_path / "share/tools").mkdir(parents=True)
    trimesh.creation.box(1000 * SIZE).export(tmp_path / "share/tools/bar.stl")
    collada = trimesh.exchange.dae.export_collada(trimesh.creation.box(100 * SIZE))
    (tmp_path / "bar.dae").write_bytes(
        collada.replace(b"<up_axis>", b'<unit name="centimeter" meter="0.01"/><up_axis>')
    )
    monkeypatch.setenv("AMENT_PREFIX_PATH", f"/absent:{tmp_path}")
    package_mesh = '<mesh filename="package://tools/bar.stl" scale="0.001 0.001 0.001"/>'
    visual_link = build_link("visual", build_mesh(tmp_path / "bar.dae"), role="visual")
    model = read_urdf(build_urdf(build_link("base", package_mesh), visual_link))
    for link in "base", "visual":
        assert np.allclose(get_bounds(model, link), [-SIZE / 2, SIZE / 2])


@pytest.mark.parametrize("name", ["tool.glb", "tool.gltf"])
def test_gltf_is_rotated_from_y_up_before_it_is_scaled(tmp_path, name):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(SIZE), transform=make_transform(np.eye(3), (0, 1, 2)))
    bounds = get_bounds(read_mesh(scene, tmp_path / name, 'scale="1 1 3"'))
    assert np.allclose(bounds, [(-0.05, -2.15, 2.7), (0.05, -1.85, 3.3)], atol=1e-5)


def build_container(profile, section_count):
    """Revolve a (radius, z) profile, and tilt the result off the mesh's axes."""
    angles = np.linspace(0, 2 * np.pi, section_count + 1)
    grid = np.array([[(r * np.cos(a), r * np.sin(a), z) for a in angles] for r, z in profile])
    corners = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    triangles = np.stack(corners, axis=2)[:, :, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, 3)
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
    return mesh.apply_transform(CONTAINER_POSE)


CONTAINER_POSE = make_transform(Rotation.from_rotvec((0.3, 0.2, 0.5)).as_matrix(), (0.1, 0, 0))
SHELL_PROFILE = [(0, 0), (0.2, 0), (0.25, 0.15)]
SOLID_PROFILE = [*SHELL_PROFILE, (0.24, 0.15), (0.19, 0.005), (0, 0.005)]


@pytest.mark.parametrize(
    ("profile", "section_count"),
    [(SOLID_PROFILE, 4), (SOLID_PROFILE[::-1], 4), (SHELL_PROFILE, 4), (SOLID_PROFILE, 48)],
    ids=["tapered tote", "inverted winding", "open shell", "round basin"],
)
def test_decomposition_covers_a_container_and_leaves_its_inside_free(
    tmp_path, profile, section_count
):
    mesh = build_container(profile, section_count)
    model = read_mesh(mesh, tmp_path / "container.stl")
    assert compute_distances(model, trimesh.sample.sample_surface(mesh, 3000)[0]).max() < 1e-5
    inside = np.random.default_rng(0).uniform((-0.08, -0.08, 0.007), (0.08, 0.08, 0.15), (3000, 3))
    assert compute_distances(model, trimesh.transform_points(inside, CONTAINER_POSE)).min() > 0
    assert len(model.polytopes) <= (8 if section_count == 4 else 40)


def test_large_mesh_is_bounded_closely_in_little_memory(tmp_path):
    sphere = trimesh.creation.icosphere(7, 0.1)
    sphere.export(tmp_path / "sphere.stl")
    tracemalloc.start()
    model = read_urdf(build_urdf(build_link("base", build_mesh(tmp_path / "sphere.stl"))))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes / len(sphere.faces) < 250
    assert np.abs(get_bounds(model)) == pytest.approx(0.1, abs=0.001)


def test_subprocess_gives_the_same_model_whatever_is_in_the_working_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    text = build_urdf(BOX_LINK, build_link("Fühler", '<sphere radius="1"/>'), build_link("a", ""))
    expected, actual = read_urdf(text), urdf_process.read_urdf_in_subprocess(text)
    for name in "name", "links", "moving_links", "shape_errors":
        assert getattr(actual, name) == getattr(expected, name)
    for pair in zip(actual.polytopes, expected.polytopes, strict=True):
        np.testing.assert_equal(*map(vars, pair))


def test_subprocess_reports_an_invalid_description_and_its_own_failure(monkeypatch):
    with pytest.raises(InputError, match="not a readable URDF"):
        urdf_process.read_urdf_in_subprocess("<robot")
    monkeypatch.setattr(urdf_process, "SUBPROCESS_SCRIPT", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(InputError, match="stopped: exit status -9"):
        urdf_process.read_urdf_in_subprocess(BOX_URDF)


def have_common_point(*boxes):
    """The oracle: a linear program over the faces of (pose, half size) boxes."""
    normals = np.vstack([sign * pose[:3, :3].T for pose, _ in boxes for sign in (1, -1)])
    offsets = [
        half_size + sign * pose[:3, 3] @ pose[:3, :3]
        for pose, half_size in boxes
        for sign in (1, -1)
    ]
    return linprog(np.zeros(3), normals, np.concatenate(offsets), bounds=(None, None)).success


def test_box_intersection_agrees_with_a_linear_program():
    rng, wall_size = np.random.default_rng(0), np.array([0.6, 0.01, 0.2])
    rotations = Rotation.from_quat(rng.normal(size=(301, 4))).as_matrix()
    wall_pose, *poses = (make_transform(r, rng.uniform(-0.15, 0.15, 3)) for r in rotations)
    half_sizes = rng.uniform(0.002, 0.15, (300, 3))
    (polytope,) = read_urdf(build_urdf(build_link("base", build_box(wall_size)))).polytopes
    geometry = CollisionGeometry((PosedPolytope(polytope, wall_pose),))
    expected = [
        have_common_point((wall_pose, wall_size / 2), box)
        for box in zip(poses, half_sizes, strict=True)
    ]
    assert 50 < sum(expected) < 250
    assert geometry.intersect_boxes(np.array(poses), half_sizes).tolist() == expected
