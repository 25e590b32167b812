"""TensorRT 10.3 to 11 and TensorRT-RTX: strongly typed networks, with no plugins."""
