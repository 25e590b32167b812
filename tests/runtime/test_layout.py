"""Imports run one way, and every public definition is documented."""

import ast

from support import ROOT

# A layer may import only the layers before it.
LAYERS = {
    ROOT / "dmp_saliency": (
        "errors settings geometry robot frame observation console sync io inference objects "
        "filters tracking grasping selection results pipeline outputs labelling evaluation "
        "benchmark synthesis examples ros demo simulation cli"
    ),
    ROOT / "training/dmp_training": (
        "config model data command_line scenes engine export cli __main__"
    ),
}
SOURCES = [(package, path) for package in LAYERS for path in sorted(package.rglob("*.py"))]
ROS_LAYERS = ("ros", "demo", "simulation")


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_banned_modules(package, path):
    layers, layer = LAYERS[package].split(), path.relative_to(package).parts[0].removesuffix(".py")
    later_layers = [] if layer == "__init__" else layers[layers.index(layer) + 1 :]
    banned = [f"{package.name}.{name}" for name in later_layers]
    if package.name == "dmp_training":
        return [*banned, "dmp_saliency.cli", "dmp_saliency.simulation", "dmp_saliency.ros"]
    if layer == "examples":  # run as programs, they connect to the node
        banned.remove("dmp_saliency.ros")
    return [*banned, "dmp_training", "torch", *([] if layer in ROS_LAYERS else ["rclpy"])]


def list_undocumented_names(statements):
    for node in statements:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            is_setter = any(ast.unparse(item).endswith(".setter") for item in node.decorator_list)
            if not ast.get_docstring(node) and not is_setter:
                yield node.name
            if isinstance(node, ast.ClassDef):
                yield from list_undocumented_names(node.body)


def test_layers_import_only_earlier_layers():
    violations = [
        (str(path.relative_to(ROOT)), imported)
        for package, path in SOURCES
        for imported in list_imports(path)
        for banned in list_banned_modules(package, path)
        if f"{imported}.".startswith(f"{banned}.")
    ]
    assert not violations


def test_public_definitions_have_docstrings():
    undocumented = [
        (str(path.relative_to(ROOT)), name)
        for _, path in SOURCES
        for name in list_undocumented_names(ast.parse(path.read_text()).body)
    ]
    assert not undocumented
