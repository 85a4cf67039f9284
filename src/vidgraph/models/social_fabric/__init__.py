"""Social Fabric (Chen et al., ICCV 2021): relations between tubelets, in two stages."""

from vidgraph.models.social_fabric.model import SocialFabric

__all__ = ["SocialFabric"]
