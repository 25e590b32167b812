"""The `render`, `pose` and `pack` commands. Each imports its needs itself, to start quickly."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Annotated

import typer

from dmp_saliency.console.progress import track_progress
from dmp_saliency.errors import InputError
from dmp_saliency.frame import check_image_size
from dmp_training.command_line import OutputDirectoryOption, print_next_command

MIN_IMAGE_SIDE_PX = 16


def render_scenes(
    output_directory: OutputDirectoryOption,
    count: Annotated[int, typer.Option(min=1, help="The number of scenes.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same scenes.")] = 0,
    size: Annotated[
        tuple[int, int] | None, typer.Option(help="Width and height. Default: varied.")
    ] = None,
    library: Annotated[
        Path | None, typer.Option(help="The train or held_out directory from `dmp-train pack`.")
    ] = None,
    textures: Annotated[
        Path | None, typer.Option(help="Material images. Default: procedural.")
    ] = None,
    photos: Annotated[Path | None, typer.Option(help="Images for packaging and posters.")] = None,
    cutouts: Annotated[
        Path | None, typer.Option(help="RGB/ and GT/ of objects to cut out.")
    ] = None,
    meshes: Annotated[
        Path | None, typer.Option(help="Your parts: OBJ, STL, PLY, OFF or GLB.")
    ] = None,
    backdrops: Annotated[
        Path | None, typer.Option(help="Images of rooms, shown behind the surface.")
    ] = None,
    people: Annotated[
        Path | None, typer.Option(help="RGB/, GT/ and never/ of people to cut out.")
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(help="Robots and people from `dmp-train pose`.")
    ] = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes. 0: one per core.")] = 0,
) -> None:
    """Render labelled RGB-D scenes into a directory of frames."""
    from dmp_training.scenes.assets import Assets
    from dmp_training.scenes.render import render_dataset

    if size is not None:
        check_image_size(*size, "--size")
        if min(size) < MIN_IMAGE_SIDE_PX:
            raise InputError(
                f"--size {size[0]} {size[1]}: each side must be at least {MIN_IMAGE_SIDE_PX} pixels"
            )
    assets = Assets.from_directories(
        textures, photos, cutouts, meshes, backdrops, people, figures, library
    )
    scenes = render_dataset(
        output_directory, count, seed, assets, size, workers or os.cpu_count() or 1
    )
    scene_count = sum(1 for _ in track_progress(scenes, "Rendering", count))
    print(f"{scene_count} scenes are in {output_directory}")


def pose_models(
    output_directory: OutputDirectoryOption,
    urdfs: Annotated[
        list[Path] | None, typer.Argument(help="URDF files of arms and grippers.")
    ] = None,
    people: Annotated[bool, typer.Option("--people", help="Also pose human bodies.")] = False,
) -> None:
    """Put robots and people into random poses, for `render --figures`."""
    if not all(map(importlib.util.find_spec, ("anny", "fast_simplification", "yourdfpy"))):
        raise InputError("posing needs: pip install anny fast-simplification yourdfpy")
    from dmp_training.scenes.robot_poses import pose_robot

    for urdf in track_progress(urdfs or [], "Posing"):
        pose_robot(urdf).save(output_directory / f"{urdf.stem}.npz")
    if people:
        from dmp_training.scenes.human_poses import pose_people

        pose_people().save(output_directory / "people.npz")
    print(f"{len(urdfs or []) + people} figures are in {output_directory}")


def pack_assets(
    sources: Annotated[
        list[Path],
        typer.Argument(help="Directories of OBJ and glTF models in meters, and HDR panoramas."),
    ],
    output_directory: OutputDirectoryOption,
    exclude: Annotated[
        str | None, typer.Option(help="Skip assets whose name matches this regular expression.")
    ] = None,
) -> None:
    """Pack scans, models and panoramas into an asset library, for `render --library`."""
    from dmp_training.scenes.library_builder import find_sources, pack_models, pack_panorama

    try:
        exclusion = re.compile(exclude) if exclude else None
    except re.error as error:
        raise InputError(f"--exclude {exclude!r} is not a regular expression: {error}") from error
    asset_count = 0
    for name, path in track_progress(list(find_sources(sources, exclusion).items()), "Packing"):
        pack_file = pack_panorama if path.suffix.lower() == ".hdr" else pack_models
        asset_count += pack_file(path, name, output_directory)
    if not asset_count:
        raise InputError(
            f"no asset of {', '.join(map(str, sources))} was packed: each is excluded, "
            "or not from 0.015 to 2.6 m long. Models must be in meters"
        )
    print(f"{asset_count} assets are in {output_directory}.", end=" ")
    library = output_directory / "train"
    print_next_command("dmp-train", "render", "--library", library, "--out", "SCENE_DIRECTORY")
