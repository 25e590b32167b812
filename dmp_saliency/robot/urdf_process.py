"""Reads a URDF in a subprocess, whose exit frees the memory of the meshes and their libraries."""

import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.robot.model import ConvexPolytope, RobotModel
from dmp_saliency.robot.urdf import read_urdf

# The subprocess imports from the parent's `sys.path`, and not from the working directory.
SUBPROCESS_SCRIPT = (
    f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module.serve_request()"
)


def read_urdf_in_subprocess(text: str) -> RobotModel:
    """Run `read_urdf` in a subprocess. Also raises InputError if that process fails."""
    result = subprocess.run(
        [sys.executable, "-c", SUBPROCESS_SCRIPT, *sys.path],
        input=json.dumps(text),
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise InputError(f"the reader of the robot description stopped: {cause}")
    response = json.loads(result.stdout.splitlines()[-1])
    if "error" in response:
        raise InputError(response["error"])
    polytopes = tuple(
        ConvexPolytope(fields.pop("link"), **{name: np.array(v) for name, v in fields.items()})
        for fields in response["polytopes"]
    )
    moving_links, shape_errors = response["moving_links"], response["shape_errors"]
    return RobotModel(response["name"], polytopes, frozenset(moving_links), tuple(shape_errors))


def serve_request() -> None:
    """Read a URDF from standard input and print its model or its error, both as JSON."""
    try:
        response = asdict(read_urdf(json.load(sys.stdin)))
    except InputError as error:
        response = {"error": str(error)}
    print(json.dumps(response, default=list))
