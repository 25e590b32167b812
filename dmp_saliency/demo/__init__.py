"""Playback of recorded frames to a node process."""
