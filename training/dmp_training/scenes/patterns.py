"""Procedural uint8 RGB textures, so that scenes need no download."""

import colorsys
import string

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng

TEXTURE_SIDE_PX = 256


def sample_color(rng: Rng, saturated_probability: float = 0.6) -> np.ndarray:
    """Return RGB in 0 to 255: saturated with `saturated_probability`, else black, gray or white."""
    if rng.draw_bool(saturated_probability):
        saturation, value = rng.draw_uniform(0.3, 0.95), rng.draw_uniform(0.3, 0.95)
    else:
        saturation = rng.draw_uniform(0, 0.15)
        value = rng.draw_uniform(*rng.choose_item([(0.05, 0.22), (0.25, 0.75), (0.78, 0.97)]))
    hue = rng.draw_uniform(0, 1) if rng.draw_bool(0.7) else rng.draw_uniform(-0.03, 0.15) % 1
    return 255 * np.array(colorsys.hsv_to_rgb(hue, saturation, value), np.float32)


def clip_to_texture(image: np.ndarray) -> np.ndarray:
    """Return `image` clipped to 0 to 255, as uint8."""
    return np.clip(image, 0, 255).astype(np.uint8)


def make_mottled_texture(rng: Rng, base: np.ndarray, strength: float, side: int = 32) -> np.ndarray:
    """Return the RGB color `base` with blotches of relative amplitude `strength`."""
    shape = (side, side)
    noise = rng.draw_noise(shape, rng.draw_log_uniform(1, 4)) + rng.draw_noise(
        shape, rng.draw_log_uniform(4, 32)
    )
    return clip_to_texture(base * (1 + strength * noise[..., None]))


def make_wood(rng: Rng) -> np.ndarray:
    """Return a texture of wood grain."""
    hsv = rng.draw_uniform(0.055, 0.115), rng.draw_uniform(0.15, 0.7), rng.draw_uniform(0.3, 0.95)
    shape = (TEXTURE_SIDE_PX, TEXTURE_SIDE_PX)
    grain = rng.draw_noise(shape, 1.5, 30) + rng.draw_noise(shape, rng.draw_log_uniform(4, 20), 10)
    grain += np.sin(rng.draw_uniform(2, 9) * rng.draw_noise(shape, 40, 5)) * rng.draw_uniform(0, 1)
    shade = 1 + rng.draw_log_uniform(0.015, 0.1) * grain[..., None]
    return clip_to_texture(255 * np.array(colorsys.hsv_to_rgb(*hsv)) * shade)


def make_cloth(rng: Rng) -> np.ndarray:
    """Return stripes, checks, grids, dots or blotches: patterns that are not objects."""
    y, x = np.mgrid[:TEXTURE_SIDE_PX, :TEXTURE_SIDE_PX] / rng.draw_log_uniform(10, 64) % 1
    duty_cycle = rng.draw_log_uniform(0.06, 0.5)
    layouts = [
        x < duty_cycle,
        (x < 0.5) ^ (y < 0.5),
        (x < duty_cycle) | (y < duty_cycle),
        0.5 * (x < duty_cycle) + 0.5 * (y < duty_cycle),
        np.hypot(x - 0.5, y - 0.5) < rng.draw_uniform(0.08, 0.35),
        rng.draw_noise((TEXTURE_SIDE_PX, TEXTURE_SIDE_PX), rng.draw_log_uniform(4, 20))
        > rng.draw_uniform(0, 1),
    ]
    blend = cv2.blur(rng.choose_item(layouts).astype(np.float32), (2, 2))[..., None]
    return clip_to_texture(blend * sample_color(rng) + (1 - blend) * sample_color(rng, 0.4))


def make_breadboard(rng: Rng) -> np.ndarray:
    """Return a machine table: a grid of tapped holes, or T-slots."""
    y, x = np.mgrid[:TEXTURE_SIDE_PX, :TEXTURE_SIDE_PX] / rng.choose_item([8, 16, 16, 32]) % 1 - 0.5
    distance = np.hypot(x, y) if rng.draw_bool(0.7) else np.abs(x)
    holes = cv2.blur((distance < rng.draw_uniform(0.07, 0.18)).astype(np.float32), (2, 2))
    return clip_to_texture(
        make_mottled_texture(rng, sample_color(rng, 0.05), 0.02, TEXTURE_SIDE_PX)
        * (1 - 0.75 * holes[..., None])
    )


def make_ornament(rng: Rng) -> np.ndarray:
    """Return a printed cloth whose rosettes resemble objects."""
    ink_colors = [sample_color(rng, 0.7).tolist() for _ in range(5)]
    image = np.full((TEXTURE_SIDE_PX, TEXTURE_SIDE_PX, 3), ink_colors[0], np.uint8)
    for _ in range(rng.draw_integer(8, 40)):
        center, radius = rng.numpy.uniform(0, TEXTURE_SIDE_PX, 2), rng.draw_log_uniform(8, 45)
        for ring_radius in radius * np.linspace(1, 0, rng.draw_integer(2, 5)):
            ink_color, angles = (
                rng.choose_item(ink_colors),
                np.linspace(0, 2 * np.pi, rng.draw_integer(7, 20)),
            )
            for petal in center + ring_radius * np.column_stack([np.cos(angles), np.sin(angles)]):
                cv2.circle(
                    image, petal.astype(int).tolist(), int(radius / 5), ink_color, -1, cv2.LINE_AA
                )
    return image


def make_packaging(rng: Rng, side: int = 96) -> np.ndarray:
    """Return blocks of color and lines of text, as on a box, a label or a book."""
    image = np.full((side, side, 3), sample_color(rng), np.uint8)
    for _ in range(rng.draw_integer(1, 5)):
        first_point, second_point = rng.numpy.integers(-10, side + 10, (2, 2)).tolist()
        if rng.draw_bool(0.6):
            cv2.rectangle(image, first_point, second_point, sample_color(rng).tolist(), -1)
        else:
            cv2.circle(
                image, first_point, rng.draw_integer(4, side // 3), sample_color(rng).tolist(), -1
            )
    for _ in range(rng.draw_integer(1, 6)):
        text = "".join(rng.numpy.choice(list(string.ascii_letters), rng.draw_integer(3, 12)))
        corner = rng.draw_integer(0, side // 3), rng.draw_integer(8, side)
        ink_color, size = sample_color(rng, 0.3).tolist(), rng.draw_log_uniform(0.2, 0.8)
        cv2.putText(image, text, corner, rng.draw_integer(0, 4), size, ink_color, 1, cv2.LINE_AA)
    return image


def make_keyboard_texture(rng: Rng) -> np.ndarray:
    """Return a grid of keys."""
    base = sample_color(rng, 0.05)
    y, x = np.mgrid[:36, :96] % 6
    gap, letter = ((x == 0) | (y == 0))[..., None], ((x == 3) & (y == 3))[..., None]
    return clip_to_texture(
        np.where(letter, (base + 255 - base.mean()) / 2, base * (1 - 0.55 * gap))
    )


def sample_marker_color(rng: Rng) -> np.ndarray:
    """Return the RGB color of a fiducial marker's dark cells."""
    return (
        sample_color(rng, 1) * 0.7 if rng.draw_bool(0.35) else rng.draw_uniform(15, 60) * np.ones(3)
    )


def make_markers(rng: Rng, rows: int, columns: int, ink_color: np.ndarray) -> np.ndarray:
    """Return a sheet of square fiducial markers, or a calibration checkerboard."""
    if rows > 2 and rng.draw_bool(0.4):
        cells = np.kron(np.indices((2 * rows, 2 * columns)).sum(0) % 2, np.ones((4, 4)))
    else:
        bit_count = rng.draw_integer(3, 6)
        codes = rng.numpy.integers(0, 2, (rows, columns, bit_count, bit_count))
        cells = np.block(
            [
                [np.pad(np.pad(code, 1), 1, constant_values=1) for code in code_row]
                for code_row in codes
            ]
        )
    if rows > 4 and rng.draw_bool(0.6):
        # A board with markers along its border only.
        marker_side = len(cells) // rows
        cells[marker_side:-marker_side, marker_side:-marker_side] = rng.draw_integer(0, 1)
    paper = np.kron(np.pad(cells, rng.draw_integer(0, 1), constant_values=1), np.ones((4, 4)))[
        ..., None
    ]
    return clip_to_texture(paper * rng.draw_uniform(200, 250) + (1 - paper) * ink_color)


def make_paving(rng: Rng, material: np.ndarray) -> np.ndarray:
    """Return slabs or tiles of the image `material`, which from above resemble packed boxes."""
    rows, side = rng.draw_integer(2, 7), 384
    image = cv2.resize(material, (side, side))
    if rng.draw_bool(0.6):
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    columns, stagger = max(1, round(rows * rng.draw_uniform(0.5, 1))), rng.choose_item([0, 0.5])
    y, x = np.mgrid[:side, :side] / side
    y, x = y * rows, x * columns + stagger * (np.floor(y * rows) % 2)
    shades = rng.numpy.normal(1, rng.draw_uniform(0.02, 0.15), (rows, columns + 1))
    joint = rng.draw_uniform(1, 3) / side
    is_joint = (y % 1 < joint * rows) | (x % 1 < joint * columns)
    shade = np.where(is_joint, rng.draw_uniform(0.2, 0.7), shades[y.astype(int), x.astype(int)])
    return np.asarray((image * shade[..., None]).clip(0, 255), np.uint8)
