"""Traces each pair through the node, so that the soak test can say where one was dropped."""

from collections import Counter

from rig import patch_node

# The steps in processing order, each with the drop cause of a pair that reached no later step.
DROP_CAUSES = {
    "sent": "never paired in the node",
    "_submit_frame": "replaced by a newer pair",
    "_segment_frame": "rejected with an error",
    "publish_segmentation": "processed, but the mask was lost in transport",
}
FAULT_WINDOW_S = (-0.2, 2.0)
"""A drop is attributed to a fault if its pair was sent within this interval about the fault."""


def trace_node(path, prelude=""):
    """Return a `Rig` command for a node that writes each step that a stamp reaches to `path`."""
    return patch_node(f"""{prelude}
from dmp_saliency.ros.session import OutputPublishers, Session, get_stamp_ns
file = open({str(path)!r}, "w", buffering=1)
def trace_method(owner, step, get_stamp):
    method = getattr(owner, step)
    def call_with_trace(self, first, *rest):
        file.write(f"{{get_stamp(first)}} {{step}}\\n")
        return method(self, first, *rest)
    setattr(owner, step, call_with_trace)
trace_method(Session, "_submit_frame", lambda synced: get_stamp_ns(synced.pair.color))
trace_method(Session, "_segment_frame", lambda job: get_stamp_ns(job.synced_frame.pair.color))
trace_method(OutputPublishers, "publish_segmentation", lambda result: result.frame.stamp)
""")


def count_drop_causes(path, send_times, faults):
    """`send_times` is by the stamps of the dropped pairs. `faults` holds (time, name) tuples."""
    last_steps = dict(line.split() for line in path.read_text().splitlines())
    start, end = FAULT_WINDOW_S
    counts = Counter()
    for stamp, send_time in send_times.items():
        names = [name for fault_time, name in faults if start < send_time - fault_time < end]
        context = f"near a '{names[-1]}' fault" if names else "near no fault"
        counts[f"{DROP_CAUSES[last_steps.get(str(stamp), 'sent')]}, {context}"] += 1
    return counts
