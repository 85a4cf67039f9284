"""The shapes of the two predicate models. A checkpoint stores its own."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vidgraph.schemas.settings.base import Settings
from vidgraph.schemas.vocabulary import normalise_name

Encoding = Literal["social-fabric", "average", "transformer", "netvlad", "netrvlad"]

MAX_MEMBERS = 32


class SocialFabricShape(Settings):
    members: int = Field(1, ge=1, le=MAX_MEMBERS, description="Stage 2 networks, averaged.")
    geometry: Literal["layout", "location"] = Field(
        "layout", description="Fitted shape and layout features, or the paper's motion feature."
    )
    context: bool = Field(True, description="Read each track's habits and each pair's rivals.")
    waves: int = Field(0, ge=0, le=8, description="Sines read of each number of the geometry.")
    masks: bool = Field(False, description="Read the paper's two 32 x 32 location masks.")
    class_size: int = Field(32, ge=1, description="Width of the class table.")
    hidden: tuple[int, ...] = Field((384, 384), description="Layers before R; the paper has none.")
    company: int = Field(
        0, ge=0, description="Size of what a subject's pairs tell each other after `hidden`."
    )
    width: int = Field(256, ge=2, description="D, the size of a frame's embedding R.")
    groups: int = Field(32, ge=1, description="Slices of R, each with its own primitives.")
    primitives: int = Field(4, ge=2, description="K, the primitives of each group.")
    encoding: Encoding = Field("social-fabric", description="How frames are pooled.")
    mass: float = Field(1.0, gt=0, description="Frames that a window's mass is scaled to.")
    dropout: float = Field(0.25, ge=0, lt=1, description="On the class vectors and hidden layers.")
    share_parts: bool = Field(True, description="Factor predicates into verb and position.")
    spans: Literal["per-predicate", "proposal"] = Field(
        "per-predicate", description="Cut each predicate's own span, or name whole proposals."
    )

    @property
    def geometry_features(self) -> tuple[str, ...]:
        """Those that it reads of the features that need no pixels."""
        return (self.geometry, *["context"] * self.context)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.groups or (self.encoding == "transformer" and self.width % 8):
            raise ValueError("width must be a multiple of groups, and of 8 for `transformer`.")
        if self.company and not self.hidden:
            raise ValueError("company needs a hidden layer.")
        return self


class TempuraShape(Settings):
    members: int = Field(1, ge=1, le=MAX_MEMBERS, description="Networks after the OSPU, averaged.")
    layout: bool = Field(True, description="Read shape and layout features, which the paper lacks.")
    context: bool = Field(True, description="Read each track's habits and each pair's rivals.")
    waves: int = Field(0, ge=0, le=8, description="Sines read of each number of the geometry.")
    smoothing_s: float = Field(
        0.0, ge=0, le=1, description="Average a pair's scores over so many seconds on either side."
    )
    class_size: int = Field(48, ge=1, description="Width of the class tables.")
    part_size: int = Field(64, ge=1, description="Width that each pixel feature is projected to.")
    union_channels: int = Field(32, ge=2, description="Channels of the reduced union map.")
    masks: bool = Field(False, description="Add the paper's 27 x 27 box masks to the union map.")
    hidden: int = Field(256, ge=0, description="A layer that mixes the parts; the paper has none.")
    width: int | None = Field(128, ge=1, description="What `hidden` is projected to, if anything.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    attention: int | None = Field(
        None, ge=1, description="Width of attention in the PEG and the MDU, if not the embedding's."
    )
    feed_forward: int = Field(192, ge=1, description="Inner width of the pair transformers.")
    temporal_feed_forward: int | None = Field(
        None, ge=1, description="That of the temporal decoder, if another."
    )
    spatial_layers: int = Field(1, ge=0, description="Layers of the spatial encoder.")
    temporal_layers: int = Field(1, ge=0, description="Layers of the temporal decoder.")
    norm: bool = Field(True, description="Layer norm in both, which blunts weight decay.")
    skip_temporal: float = Field(
        0.0, ge=0, lt=1, description="Share of training steps without the decoder."
    )
    ospu_layers: int = Field(1, ge=0, description="Layers of the OSPU; 0 turns it off.")
    ospu_boxes: int = Field(12, ge=1, description="Longest piece of a track that the OSPU reads.")
    ospu_position_size: int = Field(32, ge=1, description="Width of the OSPU's box embedding.")
    ospu_feed_forward: int = Field(96, ge=1, description="Inner width of the OSPU.")
    memory_weight: float = Field(0.03, ge=0, lt=1, description="1 - lambda; 0 turns the MDU off.")
    components: int = Field(3, ge=0, description="K of the GMM head; 0 is a plain linear head.")
    dropout: float = Field(0.1, ge=0, lt=1, description="In every layer.")
    class_dropout: float = Field(0.2, ge=0, lt=1, description="On the class vectors.")
    share_parts: bool = Field(True, description="Factor predicates into verb and position.")
    exclusive: tuple[tuple[str, ...], ...] = Field(
        (), description="Groups of predicates under a softmax; by default the data set's."
    )

    @field_validator("exclusive")
    @classmethod
    def _spell_as_the_data_is_read(
        cls, groups: tuple[tuple[str, ...], ...]
    ) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(map(normalise_name, group)) for group in groups)

    @property
    def geometry_features(self) -> tuple[str, ...]:
        """Those that it reads of the features that need no pixels."""
        return (*["layout"] * self.layout, *["context"] * self.context)
