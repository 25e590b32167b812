"""Scenes, training and export for dmp_saliency."""
