"""Application setup and error reporting for dmp-saliency and dmp-train."""

import logging
import signal
import sys

import cv2
import typer

from dmp_saliency.errors import SaliencyError, format_install_hint

EXTRA_BY_MODULE = {
    "rosbags": "bags",
    "mujoco": "sim",
    "transformers": "sam",
    "jinja2": "eval",
    "matplotlib": "eval",
}


def create_app(help_text: str) -> typer.Typer:
    """Return a command line application without commands."""
    return typer.Typer(
        help=help_text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def run_app(app: typer.Typer) -> None:
    """Run `app`. An error that is meant for the user gives a message and exit status 1."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dmp_saliency").setLevel(logging.INFO)
    # Raising KeyboardInterrupt removes partial outputs, and terminates the demo's node.
    for signal_number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)
    try:
        app()
    except (SaliencyError, OSError) as error:
        sys.exit(f"error: {error}")
    except (MemoryError, cv2.error) as error:
        if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
            raise
        sys.exit("error: out of memory: raise the process's memory limit, or use smaller frames")
    except ModuleNotFoundError as error:
        extra = EXTRA_BY_MODULE.get(str(error.name).split(".")[0])
        if extra is None:
            raise
        sys.exit(f"error: {error}. {format_install_hint(extra)}")
