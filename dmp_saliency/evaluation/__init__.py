"""Metrics and reports for frame directories and bags."""
