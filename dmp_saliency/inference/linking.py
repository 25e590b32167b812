"""Inserts a model's weights into its graphs, so that a model directory stores each weight once.

A stored graph omits its kernels. Its links file has one entry per kernel: the key is the name of a
stored weight, with `.T` appended if it is transposed, and the value is a scale per output channel.
A second entry, with `.columns` appended, scales the input channels and marks an int8 kernel.

ONNX external data cannot do this. It is read verbatim, so the 8-bit encoder would have to be
converted inside each float graph, and TensorRT refuses 8-bit constants outside quantised layers.
"""

from collections.abc import Mapping

import numpy as np

TRANSPOSED_SUFFIX, COLUMNS_SUFFIX = ".T", ".columns"
# Field numbers and data types from onnx.proto.
MODEL_GRAPH, GRAPH_INITIALIZER = 7, 5
TENSOR_DIMS, TENSOR_TYPE, TENSOR_NAME, TENSOR_DATA = 1, 2, 8, 9
DATA_TYPES = {"float32": 1, "int8": 3, "float16": 10}
# Protobuf wire types.
VARINT, LENGTH_DELIMITED = 0, 2

Arrays = Mapping[str, np.ndarray]


def compute_linked_kernel(name: str, links: Arrays, weights: Arrays) -> np.ndarray:
    """Return the float32 or int8 kernel that the link `name` describes."""
    kernel = weights[name.removesuffix(TRANSPOSED_SUFFIX)].astype(np.float32) * links[name]
    if name + COLUMNS_SUFFIX in links:
        kernel = np.rint(kernel * links[name + COLUMNS_SUFFIX]).astype(np.int8)
    return np.asarray(kernel.T if name.endswith(TRANSPOSED_SUFFIX) else kernel)


def link_weights(graph: bytes, links: Arrays, weights: Arrays, precision: str) -> bytes:
    """Return a self-contained ONNX file, with float16 kernels if `precision` is 'fp16'.

    Protobuf merges concatenated messages, so the kernels are appended to `graph`. This avoids a
    dependency on the onnx package, whose protobuf version conflicts with that of ROS systems.
    """
    chunks = [graph]
    for name in links:
        if not name.endswith(COLUMNS_SUFFIX):
            kernel = compute_linked_kernel(name, links, weights)
            kernel = kernel.astype(np.float16) if precision == "fp16" else kernel
            chunks += [_encode_initializer_header(name, kernel), kernel.tobytes()]
    return b"".join(chunks)


def _encode_initializer_header(name: str, kernel: np.ndarray) -> bytes:
    """Encode a ModelProto that holds one initializer, up to the start of its raw data."""
    header = b"".join(_encode_field(TENSOR_DIMS, VARINT, length) for length in kernel.shape)
    header += _encode_field(TENSOR_TYPE, VARINT, DATA_TYPES[kernel.dtype.name])
    header += _encode_field(TENSOR_NAME, LENGTH_DELIMITED, len(name.encode())) + name.encode()
    header += _encode_field(TENSOR_DATA, LENGTH_DELIMITED, kernel.nbytes)
    for field_number in GRAPH_INITIALIZER, MODEL_GRAPH:
        header = _encode_field(field_number, LENGTH_DELIMITED, len(header) + kernel.nbytes) + header
    return header


def _encode_field(field_number: int, wire_type: int, value_or_length: int) -> bytes:
    return _encode_varint(field_number << 3 | wire_type) + _encode_varint(value_or_length)


def _encode_varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + _encode_varint(number >> 7)
