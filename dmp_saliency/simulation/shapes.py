"""Regular shapes, for the demo and for tuning. See `Shape.build_solids` for the arguments."""

import numpy as np

from dmp_saliency.simulation.solids import (
    Shape,
    Solid,
    build_box,
    build_cylinder,
    build_disc,
    build_ellipsoid,
    build_extrusion,
    build_revolution,
    build_sphere,
    build_tube,
)
from dmp_saliency.synthesis.rng import Rng


def _build_carton(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    return [build_box(radius, rng.draw_uniform(0.018, 0.031), half_length)]


def _build_can(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    return [build_disc(radius, -half_length, half_length)]


def _build_ball(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    return [build_sphere(max(radius, 0.02))]


def _build_prism(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    profile = (1.05 * radius, -half_length), (1.05 * radius, half_length)
    return [build_revolution(rng.choose_item([4, 6, 8]), *profile)]


def _build_rod(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    return build_tube(radius / 2, (0, 0, -half_length), (0, 0, half_length))


def _build_mallet(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    head = build_box(0.7 * radius, 1.3 * radius, 0.7 * radius, position=(0, 0, half_length))
    return [*_build_rod(rng, radius, half_length), head]


def _build_jar(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    lid_radius = radius * rng.draw_uniform(0.7, 0.9)
    profile = (radius, -half_length), (radius, 0.4 * half_length), (lid_radius, 0.7 * half_length)
    return [build_revolution(24, *profile), build_disc(lid_radius, 0.7 * half_length, half_length)]


def _build_tub(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    bottom_radius, top_radius = [radius, radius * rng.draw_uniform(0.7, 0.9)][:: rng.draw_sign()]
    return [build_revolution(24, (bottom_radius, -half_length), (top_radius, half_length))]


def _build_soap(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    profile = np.array([(0.9, -1), (1.15, -0.7), (1.15, 0.7), (0.9, 1)]) * (radius, half_length)
    return [build_revolution(24, *profile, y_scale=0.75)]


def _build_wedge(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    half_depth, lower_top = (
        rng.draw_uniform(0.018, 0.028),
        half_length - radius * rng.draw_uniform(0.4, 1),
    )
    bottom = (-radius, -half_length), (radius, -half_length)
    return [build_extrusion(half_depth, *bottom, (radius, lower_top), (-radius, half_length))]


def _build_egg(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    return [build_ellipsoid(1.25 * radius, max(radius, 0.02), radius)]


def _build_bracket(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    half_foot, half_side = rng.draw_uniform(0.015, 0.025), radius / 2
    foot = build_box(
        half_side, half_foot, half_side, position=(0, half_foot, half_length - half_side)
    )
    return [build_box(half_side, half_side, half_length), foot]


def _build_dumbbell(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    weights = [
        build_revolution(6, (0.8 * radius, end), (0.8 * radius, end / 2))
        for end in (-half_length, half_length)
    ]
    return [build_disc(0.4 * radius, -half_length, half_length), *weights]


def _build_banana(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    path = [(0, 0.4 * half_length * t * t, half_length * t) for t in np.linspace(-1, 1, 5)]
    return build_tube(0.55 * radius, *path)


def _build_bottle(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    cap_radius, shoulder = (
        radius * rng.draw_uniform(0.5, 0.7),
        half_length * rng.draw_uniform(0.2, 0.5),
    )
    profile = (radius, -half_length), (radius, shoulder), (cap_radius, 0.8 * half_length)
    cap = build_disc(cap_radius, 0.8 * half_length, half_length)
    return [build_revolution(24, *profile, y_scale=0.85), cap]


def _build_gabled_carton(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    half_depth, eaves = (
        rng.draw_uniform(0.02, 0.03),
        half_length - radius * rng.draw_uniform(0.3, 0.7),
    )
    bottom = (-radius, -half_length), (radius, -half_length)
    roof = (radius, eaves), (0, half_length), (-radius, eaves)
    return [build_extrusion(half_depth, *bottom, *roof)]


def _build_barrel(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    end_ratio = rng.draw_uniform(0.75, 0.9)
    profile = np.array([(end_ratio, -1), (1.05, -0.35), (1.05, 0.35), (end_ratio, 1)])
    return [build_revolution(24, *profile * (radius, half_length))]


def _build_stepped_block(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    half_depth, half_step = rng.draw_uniform(0.02, 0.03), half_length * rng.draw_uniform(0.15, 0.3)
    base = build_box(radius, half_depth, half_length - half_step, position=(0, 0, -half_step))
    step_position = 0, 0, half_length - half_step
    return [base, build_box(0.8 * radius, 0.8 * half_depth, half_step, position=step_position)]


def _build_pear(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    radius = max(radius, 0.022)
    return [build_sphere(radius), build_sphere(0.65 * radius, (0.9 * radius, 0, 0))]


def _build_pipe_tee(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    branch = build_cylinder(radius / 2, (0, 0, 0), (0, rng.draw_uniform(0.025, 0.04), 0))
    return [build_disc(radius / 2, -half_length, half_length), branch]


def _build_brush(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    head = build_box(0.45 * radius, radius, 0.35 * half_length, position=(0, 0, 0.65 * half_length))
    return [build_ellipsoid(0.4 * radius, 0.5 * radius, half_length), head]


def _build_carrot(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    profile = np.array([(0.25, -1), (0.7, 0.8), (0.5, 1)]) * (radius, half_length)
    return [build_revolution(12, *profile)]


DEMO_SHAPES = (
    Shape(_build_carton),
    Shape(_build_can),
    Shape(_build_ball, is_round=True),
    Shape(_build_rod, is_thin=True),
    Shape(_build_mallet, is_thin=True),
    Shape(_build_prism),
)
REGULAR_SHAPES = (
    *DEMO_SHAPES,
    Shape(_build_jar),
    Shape(_build_tub),
    Shape(_build_soap),
    Shape(_build_wedge),
    Shape(_build_bottle),
    Shape(_build_gabled_carton),
    Shape(_build_barrel),
    Shape(_build_stepped_block),
    Shape(_build_egg, is_round=True),
    Shape(_build_pear, is_round=True),
    Shape(_build_bracket, is_thin=True),
    Shape(_build_dumbbell, is_thin=True),
    Shape(_build_banana, is_thin=True),
    Shape(_build_pipe_tee, is_thin=True),
    Shape(_build_brush, is_thin=True),
    Shape(_build_carrot, is_thin=True),
)
