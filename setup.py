"""The runtime's metadata lives here, where colcon and Ubuntu 22.04's setuptools can read it."""

from glob import glob

from setuptools import find_packages, setup

NAME = "dmp_saliency"
X86 = "; platform_machine == 'x86_64' and sys_platform == 'linux'"


def list_ros_wheels(rclpy: str, interfaces: str) -> list[str]:
    """Community builds. They crash beside a real ROS, so they are never a plain requirement."""
    names = ("sensor-msgs", "diagnostic-msgs", "visualization-msgs", "std-srvs")
    return [f"ros-rclpy[fastrtps]=={rclpy}{X86}", *(f"ros-{n}=={interfaces}{X86}" for n in names)]


BAGS = ["rosbags>=0.11"]
COLCON = ["colcon-bash", "colcon-ros", "colcon-test-result"]
JAZZY = list_ros_wheels("7.1.6", "5.3.6")

setup(
    name=NAME,
    version="0.2.0",
    description="RGB-D saliency for grasping: a mask of the objects to pick",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: ["py.typed", "models/*/*", "sample/*/*"],
        f"{NAME}.evaluation": ["*.jinja"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
        (f"share/{NAME}/config/cameras", glob("config/cameras/*.yaml")),
        # pip ignores setup.cfg's script directory, which is where `ros2 run` looks.
        (f"lib/{NAME}", ["scripts/saliency_node"]),
    ],
    install_requires=[
        "numpy>=1.21",
        "onnxruntime>=1.18,!=1.22.*",  # 1.22 aborts on Orin
        "opencv-python-headless>=4.5,<5",
        f"openvino>=2026{X86}",
        "pillow>=9",
        "pycollada",
        "pyyaml",
        "rich",
        "scipy>=1.8",
        "trimesh>=4.6",
        "typer>=0.19",
    ],
    extras_require={
        "bags": BAGS,
        "eval": [*BAGS, "jinja2", "matplotlib>=3.5"],
        "demo": BAGS + JAZZY,
        "sim": ["example-robot-data>=6", "mujoco>=4.2"],
        "sam": ["huggingface-hub<2", "torch", "torchvision", "transformers==5.17.*"],
        "tensorrt-rtx": [f"tensorrt-rtx>=1.7,<2{X86}", f"cuda-bindings==13.*{X86}"],
        # From 12.9 the bindings link a newer CUDA runtime than JetPack 6 has.
        "jetpack6": ["cuda-bindings>=12,<12.9"],
        "kilted": list_ros_wheels("9.1.2", "5.5.1"),
        "test": [*BAGS, "hypothesis", "pytest"],
        "dev": [
            *COLCON,
            "mypy",
            "pysodmetrics>=1.5",
            "ruff",
            "types-PyYAML",
            f"tensorrt-rtx==1.7.1.116{X86}",
        ],
    },
    entry_points={"console_scripts": [f"dmp-saliency = {NAME}.cli:main"]},
    zip_safe=False,
)
