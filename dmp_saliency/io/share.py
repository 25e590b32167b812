"""Locates the package's configuration files in a checkout or an installation."""

from pathlib import Path

from dmp_saliency.errors import InputError


def find_config_directory() -> Path:
    """Return config/ in the checkout, or else under the prefix of a pip or colcon installation."""
    package_directory = Path(__file__).resolve().parents[1]
    checkout = package_directory.parent
    if (checkout / "package.xml").is_file() and (checkout / "config").is_dir():
        return checkout / "config"
    for prefix in package_directory.parents:
        if (directory := prefix / "share" / "dmp_saliency" / "config").is_dir():
            return directory
    raise InputError(
        f"there is no share/dmp_saliency/config above {package_directory}: reinstall the package"
    )


def find_camera_presets() -> dict[str, Path]:
    """Return the presets' parameter files by camera name."""
    preset_directory = find_config_directory() / "cameras"
    return {path.stem: path for path in sorted(preset_directory.glob("*.yaml"))}
