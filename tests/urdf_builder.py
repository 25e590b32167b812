"""Builds small URDF documents for the tests."""


def build_box(size):
    return '<box size="{} {} {}"/>'.format(*size)


def build_mesh(path, attributes=""):
    return f'<mesh filename="{path.as_uri()}" {attributes}/>'


def build_link(name, geometry, joint_type="revolute", role="collision", origin=""):
    """Return a link with one shape, and its joint to the root. The root link is named 'base'."""
    link = f'<link name="{name}"><{role}>{origin}<geometry>{geometry}</geometry></{role}></link>'
    if name == "base":
        return link
    ends = f'<parent link="base"/><child link="{name}"/>'
    return f'{link}<joint name="{name}_joint" type="{joint_type}">{ends}</joint>'


def build_urdf(*links, attributes=""):
    return f'<robot name="robot" {attributes}>{"".join(links)}</robot>'
