import pytest

from dmp_saliency.inference.linking import link_weights
from dmp_training.export.onnx_graph import export_onnx
from dmp_training.model.stored_weights import decode_state_dict, encode_state_dict


@pytest.fixture
def export_graph():
    """Return a function that rounds a network's weights in place and returns its whole graph."""

    def export_linked_graph(network, size, precision="fp32"):
        weights = encode_state_dict(network.state_dict())
        network.load_state_dict(decode_state_dict(weights))
        graph, links = export_onnx(network, weights, size, half=precision == "fp16")
        return link_weights(graph, links, weights, precision)

    return export_linked_graph
