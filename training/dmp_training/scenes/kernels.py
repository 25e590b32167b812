"""The renderer's inner loops, compiled by numba. Points are in the camera frame unless stated."""

import numpy as np
from numba import njit

compile_kernel = njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
NEAR_PLANE_M = 0.03  # surfaces nearer to the camera are not drawn
EMPTY_CELL_M = 1000.0  # stands for infinity, which fastmath does not allow
GOLDEN_ANGLE = 2.39996  # radians between the shadow taps, which then cover a disk evenly
Vector = tuple[float, float, float]


@compile_kernel
def _get_row(array: np.ndarray, index: int) -> Vector:
    return array[index, 0], array[index, 1], array[index, 2]


@compile_kernel
def _compute_cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compile_kernel
def _compute_dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_kernel
def _add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@compile_kernel
def _normalize_vector(a: Vector) -> Vector:
    return _add_scaled((0.0, 0.0, 0.0), a, 1 / np.sqrt(_compute_dot(a, a) + 1e-30))


@compile_kernel
def _compute_face_normal(points: np.ndarray, faces: np.ndarray, face: int) -> Vector:
    a = _get_row(points, faces[face, 0])
    b, c = _get_row(points, faces[face, 1]), _get_row(points, faces[face, 2])
    return _compute_cross(_add_scaled(b, a, -1.0), _add_scaled(c, a, -1.0))


@compile_kernel
def rasterize_faces(
    points: np.ndarray, faces: np.ndarray, focal: float, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's inverse depth and nearest face index, or 0 and -1 where there is none.

    A ray hits a triangle when it is inside the three planes through the optical center and an edge.
    That holds for vertices behind the camera too, so no clipping is needed.
    """
    inverse_depth = np.zeros((height, width), np.float32)
    face_indices = np.full((height, width), -1, np.int32)
    cx, cy = (width - 1) / 2, (height - 1) / 2
    for face in range(len(faces)):
        a, b = _get_row(points, faces[face, 0]), _get_row(points, faces[face, 1])
        c = _get_row(points, faces[face, 2])
        edge_planes = _compute_cross(b, c), _compute_cross(c, a), _compute_cross(a, b)
        volume = _compute_dot(a, edge_planes[0])
        if max(a[2], b[2], c[2]) < NEAR_PLANE_M or abs(volume) < 1e-14:
            continue
        top, bottom = 0.0, height - 1.0
        if min(a[2], b[2], c[2]) > NEAR_PLANE_M:
            top = max(top, cy + focal * min(a[1] / a[2], b[1] / b[2], c[1] / c[2]))
            bottom = min(bottom, cy + focal * max(a[1] / a[2], b[1] / b[2], c[1] / c[2]))
        plane = _add_scaled(_add_scaled(edge_planes[0], edge_planes[1], 1.0), edge_planes[2], 1.0)
        slope = plane[0] / focal / volume
        for y in range(int(np.ceil(top)), int(np.floor(bottom)) + 1):
            v = (y - cy) / focal
            left, right = 0.0, width - 1.0
            for edge in edge_planes:
                gain, offset = edge[0] / volume, (edge[1] * v + edge[2]) / volume
                if gain > 1e-12:
                    left = max(left, cx - focal * offset / gain - 1e-6)
                elif gain < -1e-12:
                    right = min(right, cx - focal * offset / gain + 1e-6)
                elif offset < 0:
                    right = -1.0
            if left > right:
                continue
            row_start = (plane[1] * v + plane[2]) / volume - slope * cx
            for x in range(int(np.ceil(left)), int(right) + 1):
                inverse_z = row_start + slope * x
                if inverse_depth[y, x] < inverse_z < 1 / NEAR_PLANE_M:
                    inverse_depth[y, x], face_indices[y, x] = inverse_z, face
    return inverse_depth, face_indices


@compile_kernel
def compute_vertex_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (N, 3) unnormalized normals for (N, 3) `points` and (F, 3) `faces`."""
    normals = np.zeros_like(points)
    for face in range(len(faces)):
        # Weighted by area, so that a fillet does not bend the normals of a large flat face.
        normal = _compute_face_normal(points, faces, face)
        for corner in range(3):
            for axis in range(3):
                normals[faces[face, corner], axis] += normal[axis]
    return normals


@compile_kernel
def _locate_texel(coordinate: float, size: int) -> tuple[int, int, float]:
    """Return two adjacent texel indices and the second's weight, with mirrored tiling."""
    half = coordinate / 2
    position = abs(half - np.floor(half + 0.5)) * 2 * (size - 1)
    index = int(position)
    return index, min(index + 1, size - 1), position - index


@compile_kernel
def sample_surfaces(
    face_indices: np.ndarray,
    focal: float,
    points: np.ndarray,
    faces: np.ndarray,
    coordinates: np.ndarray,
    face_textures: np.ndarray,
    atlas: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W, 3) linear albedo and camera-facing normals.

    Each row of `face_textures` is the start, rows and columns of a face's texture in `atlas`.
    """
    height, width = face_indices.shape
    vertex_normals = compute_vertex_normals(points, faces)
    albedo = np.zeros((height, width, 3), np.float32)
    normals = np.zeros((height, width, 3), np.float32)
    edges, corner_normals = np.zeros((3, 3)), np.zeros((3, 3))
    current_face, u_axis, v_axis = -1, 0, 1
    for y in range(height):
        for x in range(width):
            face = face_indices[y, x]
            if face < 0:
                continue
            if face != current_face:
                current_face = face
                face_normal = _normalize_vector(_compute_face_normal(points, faces, face))
                facing = -np.sign(_compute_dot(face_normal, _get_row(points, faces[face, 0])))
                for corner in range(3):
                    next_vertex = _get_row(points, faces[face, (corner + 1) % 3])
                    edge = _compute_cross(
                        next_vertex, _get_row(points, faces[face, (corner + 2) % 3])
                    )
                    normal = _normalize_vector(_get_row(vertex_normals, faces[face, corner]))
                    # Use the face normal at a crease of more than 25 degrees.
                    normal = normal if _compute_dot(normal, face_normal) > 0.9 else face_normal
                    for axis in range(3):
                        edges[corner, axis] = edge[axis]
                        corner_normals[corner, axis] = normal[axis] * facing
                uv_normal = _compute_face_normal(coordinates, faces, face)
                ax, ay, az = abs(uv_normal[0]), abs(uv_normal[1]), abs(uv_normal[2])
                u_axis, v_axis = (0, 1) if az >= max(ax, ay) else (1, 2) if ax > ay else (0, 2)
            ray = (x - (width - 1) / 2) / focal, (y - (height - 1) / 2) / focal, 1.0
            weights = (
                _compute_dot(_get_row(edges, 0), ray),
                _compute_dot(_get_row(edges, 1), ray),
                _compute_dot(_get_row(edges, 2), ray),
            )
            inverse_total = 1 / (weights[0] + weights[1] + weights[2])
            u, v, normal = 0.0, 0.0, (0.0, 0.0, 0.0)
            for corner in range(3):
                weight = weights[corner] * inverse_total
                u += weight * coordinates[faces[face, corner], u_axis]
                v += weight * coordinates[faces[face, corner], v_axis]
                normal = _add_scaled(normal, _get_row(corner_normals, corner), weight)
            start, rows, columns = (
                face_textures[face, 0],
                face_textures[face, 1],
                face_textures[face, 2],
            )
            x0, x1, fx = _locate_texel(u, columns)
            y0, y1, fy = _locate_texel(v, rows)
            upper_row, lower_row = start + y0 * columns, start + y1 * columns
            for channel in range(3):
                upper_value = (
                    atlas[upper_row + x0, channel] * (1 - fx) + atlas[upper_row + x1, channel] * fx
                )
                lower_value = (
                    atlas[lower_row + x0, channel] * (1 - fx) + atlas[lower_row + x1, channel] * fx
                )
                albedo[y, x, channel] = ((upper_value * (1 - fy) + lower_value * fy) / 255) ** 2
                normals[y, x, channel] = normal[channel]
    return albedo, normals


@compile_kernel
def compute_lamp_light(
    inverse_depth: np.ndarray,
    normals: np.ndarray,
    shininess: np.ndarray,
    focal: float,
    position: np.ndarray,
    axes: np.ndarray,
    shadow_map: np.ndarray,
    shadow_focal: float,
    softness: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a point lamp's (H, W) diffuse and specular light. `softness` is in texels."""
    height, width = inverse_depth.shape
    diffuse = np.zeros((height, width), np.float32)
    specular = np.zeros((height, width), np.float32)
    side = len(shadow_map)
    lamp = position[0], position[1], position[2]
    taps = np.empty((16, 2))
    for tap in range(16):
        radius, angle = softness * np.sqrt((tap + 0.5) / 16), tap * GOLDEN_ANGLE
        taps[tap, 0], taps[tap, 1] = radius * np.cos(angle), radius * np.sin(angle)
    for y in range(height):
        for x in range(width):
            if inverse_depth[y, x] == 0:
                continue
            ray = (x - (width - 1) / 2) / focal, (y - (height - 1) / 2) / focal, 1.0
            normal = float(normals[y, x, 0]), float(normals[y, x, 1]), float(normals[y, x, 2])
            from_lamp = _add_scaled(
                _add_scaled((0.0, 0.0, 0.0), lamp, -1.0), ray, 1 / inverse_depth[y, x]
            )
            direction = _normalize_vector(from_lamp)
            cosine = -_compute_dot(normal, direction)
            if cosine <= 0:
                continue
            visibility, lamp_depth = 1.0, _compute_dot(from_lamp, _get_row(axes, 2))
            u = side / 2 + shadow_focal * _compute_dot(from_lamp, _get_row(axes, 0)) / lamp_depth
            v = side / 2 + shadow_focal * _compute_dot(from_lamp, _get_row(axes, 1)) / lamp_depth
            if (
                lamp_depth > NEAR_PLANE_M
                and softness < min(u, v)
                and max(u, v) < side - softness - 1
            ):
                slope = np.sqrt(max(1 - cosine * cosine, 0.0)) / max(cosine, 0.15)
                occluder_threshold = (1.001 + (softness + 1) * slope / shadow_focal) / lamp_depth
                # Each pixel of a 2x2 block takes four of the taps; the caller averages them.
                for tap in range(x % 2 + 2 * (y % 2), 16, 4):
                    if (
                        shadow_map[int(v + taps[tap, 1]), int(u + taps[tap, 0])]
                        > occluder_threshold
                    ):
                        visibility -= 0.25
            strength = (
                visibility
                * _compute_dot(lamp, lamp)
                / (0.5 * _compute_dot(from_lamp, from_lamp) + 0.5 * _compute_dot(lamp, lamp))
            )
            diffuse[y, x] = strength * cosine
            half_angle_error = 1 + _compute_dot(
                normal, _normalize_vector(_add_scaled(direction, _normalize_vector(ray), 1.0))
            )
            specular[y, x] = strength / (1 + 2 * shininess[y, x] * max(half_angle_error, 0.0)) ** 2
    return diffuse, specular


@compile_kernel
def compute_height_bounds(
    vertices: np.ndarray, faces: np.ndarray, cell_size: float, rows: int, columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest z in each cell of a grid that is centered on the z axis.

    Both are (rows, columns). In a cell that no face touches, the lowest is above the highest. Faces
    are sampled instead of rasterized, so that vertical walls and thin wires count.
    """
    bottom = np.full((rows, columns), EMPTY_CELL_M, np.float32)
    top = np.full((rows, columns), -EMPTY_CELL_M, np.float32)
    for face in range(len(faces)):
        a = _get_row(vertices, faces[face, 0])
        ab = _add_scaled(_get_row(vertices, faces[face, 1]), a, -1.0)
        ac = _add_scaled(_get_row(vertices, faces[face, 2]), a, -1.0)
        edge_length = max(np.hypot(ab[0], ab[1]), np.hypot(ac[0], ac[1]))
        step_count = int(1.5 * edge_length / cell_size) + 1
        for i in range(step_count + 1):
            for j in range(step_count + 1 - i):
                x, y, z = _add_scaled(_add_scaled(a, ab, i / step_count), ac, j / step_count)
                row, column = int(y / cell_size + rows / 2), int(x / cell_size + columns / 2)
                if 0 <= row < rows and 0 <= column < columns:
                    bottom[row, column] = min(bottom[row, column], z)
                    top[row, column] = max(top[row, column], z)
    return bottom, top
