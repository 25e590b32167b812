"""DMP-Net (Chen et al., arXiv 2206.09552), with one component per module."""

from dmp_training.config.network import NetworkConfig
from dmp_training.model.network import DMPNet, Logits

__all__ = ["DMPNet", "Logits", "NetworkConfig"]
