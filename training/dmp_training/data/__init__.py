"""Converts directories of frames into training batches."""
