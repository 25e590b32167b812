"""Errors whose messages are meant for the user, as opposed to bugs."""

import difflib
from collections.abc import Iterable


class SaliencyError(Exception):
    """The base of this package's errors. The message names the cause and any remedy."""


class InputError(SaliencyError, ValueError):
    """An image, message, file or setting cannot be used."""


class ModelError(SaliencyError):
    """A model directory is missing, damaged or of an unknown format."""


class BackendError(SaliencyError):
    """The network cannot be run, or gave an invalid result."""


def describe_unknown_name(
    category: str, name: object, known_names: Iterable[str], min_similarity: float = 0
) -> str | None:
    """Return an error message that suggests the most similar of `known_names`.

    Returns None if no name reaches `min_similarity`, which is in 0..1.
    """
    for nearest in difflib.get_close_matches(
        str(name), list(known_names), n=1, cutoff=min_similarity
    ):
        return f"there is no {category} '{name}'; the nearest is '{nearest}'"
    return None


def format_install_hint(extra: str) -> str:
    """Return installation instructions for an extra, for a clone, a wheel and a git URL."""
    return (
        f"Install this package again with its '{extra}' extra: pip install '.[{extra}]' in a "
        f"clone, or pip install 'dmp_saliency[{extra}] @ URL' for a wheel or a git URL"
    )
