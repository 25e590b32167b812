"""Seeded RGB-D scenes of work surfaces: composition, rasterization, lighting, sensor models."""
