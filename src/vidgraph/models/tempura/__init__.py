"""TEMPURA (Nag et al., CVPR 2023): a scene graph per frame, with uncertainty."""

from vidgraph.models.tempura.model import Tempura

__all__ = ["Tempura"]
