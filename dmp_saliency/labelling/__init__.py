"""Generates pseudo-labels for the user to correct."""
