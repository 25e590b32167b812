"""The environment variables that set a process's DDS transport and discovery range."""

import importlib.util
import os
import random
from collections.abc import Mapping, MutableMapping
from pathlib import Path

from dmp_saliency.errors import SaliencyError, format_install_hint
from dmp_saliency.io.share import find_config_directory

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
# Each of these can connect a process to other hosts, whatever the discovery range.
NETWORK_VARIABLE_PREFIXES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY",
    "RMW_IMPL",
    "CYCLONEDDS",
    "FASTRTPS",
    "FASTDDS",
    "ZENOH",
)
# Robots mostly use low domain ids, and from 102 the ports collide with Linux's ephemeral ports.
PRIVATE_DOMAINS = range(61, 100)


def require_ros() -> None:
    """Raise SaliencyError, with installation instructions, if rclpy is absent."""
    if importlib.util.find_spec("rclpy") is None:
        raise SaliencyError(
            "ROS 2 is not available. Source your install (source /opt/ros/<distro>/setup.bash; see "
            "https://docs.ros.org to install one), or on x86-64 Linux use ROS's wheels. "
            + format_install_hint("demo")
        )


def use_large_buffers(environment: MutableMapping[str, str]) -> None:
    """Point Fast DDS at a profile whose buffers hold an image, unless the user has set one."""
    variables = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")
    default_files = (Path("DEFAULT_FASTRTPS_PROFILES.xml"), Path("DEFAULT_FASTDDS_PROFILES.xml"))
    if any(map(environment.get, variables)) or any(path.exists() for path in default_files):
        return
    discovery_range = environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    is_local = environment.get("ROS_LOCALHOST_ONLY") == "1" or discovery_range in (
        "LOCALHOST",
        "OFF",
    )
    profile = find_config_directory() / ("fastdds_localhost.xml" if is_local else "fastdds.xml")
    environment.update(dict.fromkeys(PROFILE_VARIABLES, str(profile)))


def build_isolated_environment(base: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `base` that is restricted to localhost and to another DDS domain."""
    environment = {
        name: value
        for name, value in base.items()
        if not name.startswith(NETWORK_VARIABLE_PREFIXES)
    }
    domains = sorted(set(map(str, PRIVATE_DOMAINS)) - {base.get("ROS_DOMAIN_ID", "")})
    environment.update(
        ROS_DOMAIN_ID=random.SystemRandom().choice(domains),
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
    )
    environment.pop("ROS_LOCALHOST_ONLY", None)
    if not _supports_discovery_range():
        environment["ROS_LOCALHOST_ONLY"] = "1"
    use_large_buffers(environment)
    return environment


def _supports_discovery_range() -> bool:
    """Humble needs ROS_LOCALHOST_ONLY instead, which later releases deprecate with a warning."""
    spec = importlib.util.find_spec("rclpy")
    return bool(spec and spec.origin and Path(spec.origin).with_name("event_handler.py").exists())


def confine_this_process() -> None:
    """Restrict this process and its subprocesses to localhost. Call it before rclpy.init."""
    isolated_environment = build_isolated_environment(os.environ)
    os.environ.clear()
    os.environ.update(isolated_environment)
