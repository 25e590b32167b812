"""Stamp pairing, the TF buffer, and each frame's pose, robots and exclusion mask."""
