"""Instance decoding: from a mask and the network's other outputs to labelled objects."""
