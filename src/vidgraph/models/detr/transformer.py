"""DETR's encoder, decoder and heads. Sums, norms and the heads are always fp32."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F

from vidgraph.models.detr.arithmetic import Arithmetic
from vidgraph.models.detr.layers import Linear, attend
from vidgraph.models.detr.spec import DetrSpec
from vidgraph.models.detr.weights import Weights, numbered


def _linear(weights: Weights, name: str, arithmetic: Arithmetic, *, relu: bool = False) -> Linear:
    return Linear(
        weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"], arithmetic, relu=relu
    )


class _Norm:
    def __init__(self, weights: Weights, name: str, device: torch.device) -> None:
        self._weight = weights[f"{name}.weight"].to(device)
        self._bias = weights[f"{name}.bias"].to(device)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(x, self._weight.shape, self._weight, self._bias)


class _Attention:
    def __init__(self, weights: Weights, name: str, arithmetic: Arithmetic, heads: int) -> None:
        weight, bias = weights[f"{name}.q_proj.weight"], weights[f"{name}.q_proj.bias"]
        scale = (len(bias) / heads) ** -0.5
        self._query = Linear(weight * scale, bias * scale, arithmetic)
        self._key, self._value, self._out = (
            _linear(weights, f"{name}.{part}_proj", arithmetic) for part in ("k", "v", "out")
        )
        self._norm = _Norm(weights, f"{name}_layer_norm", arithmetic.device)
        self._heads, self._arithmetic = heads, arithmetic

    def __call__(
        self, x: torch.Tensor, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        query, key, value = (
            projected.unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for projected in (self._query(queries), self._key(keys), self._value(values))
        )
        attended = attend(query, key, value, self._arithmetic)
        return self._norm(x + self._out(attended.transpose(1, 2).flatten(2)))


class _FeedForward:
    def __init__(self, weights: Weights, layer: str, arithmetic: Arithmetic) -> None:
        self._widen = _linear(weights, f"{layer}.fc1", arithmetic, relu=True)
        self._narrow = _linear(weights, f"{layer}.fc2", arithmetic)
        self._norm = _Norm(weights, f"{layer}.final_layer_norm", arithmetic.device)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self._norm(x + self._narrow(self._widen(x)))


def _sine_positions(height: int, width: int, size: int, device: torch.device) -> torch.Tensor:
    """(height * width, size): the row's code, then the column's."""
    periods = 10000 ** (torch.arange(size // 4, device=device) * 4 / size)

    def code(count: int) -> torch.Tensor:
        turns = torch.arange(1, count + 1, device=device) / (count + 1e-6)
        angles = 2 * math.pi * turns[:, None] / periods
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    rows, columns = torch.broadcast_tensors(code(height)[:, None], code(width)[None])
    return torch.cat([rows, columns], dim=-1).flatten(0, 1)


class Transformer:
    def __init__(self, weights: Weights, spec: DetrSpec, arithmetic: Arithmetic) -> None:
        exact = replace(arithmetic, dtype=torch.float32)
        # Half of bf16's error in the boxes arises in the decoder, which is a fiftieth of the work.
        decoding = exact if arithmetic.dtype == torch.bfloat16 else arithmetic
        self._projection = _linear(weights, "input_projection", arithmetic)
        self._encoder = [
            (
                _Attention(weights, f"{layer}.self_attn", arithmetic, spec.encoder_heads),
                _FeedForward(weights, layer, arithmetic),
            )
            for layer in numbered(weights, "encoder.layers")
        ]
        self._decoder = [
            (
                _Attention(weights, f"{layer}.self_attn", decoding, spec.decoder_heads),
                _Attention(weights, f"{layer}.encoder_attn", decoding, spec.decoder_heads),
                _FeedForward(weights, layer, decoding),
            )
            for layer in numbered(weights, "decoder.layers")
        ]
        self._queries = weights["query_position_embeddings.weight"].to(arithmetic.device)
        self._norm = _Norm(weights, "decoder.layernorm", arithmetic.device)
        self._classifier = _linear(weights, "class_labels_classifier", exact)
        self._box_head = [
            _linear(weights, f"bbox_predictor.layers.{index}", exact, relu=index < 2)
            for index in range(3)
        ]

    def __call__(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (B, Q, classes + 1), and boxes (B, Q, 4): centre and size, from 0 to 1."""
        count, _, height, width = feature_map.shape
        memory = self._projection(feature_map.permute(0, 2, 3, 1).flatten(1, 2)).float()
        positions = _sine_positions(height, width, memory.shape[-1], memory.device)
        for attend_to_self, feed_forward in self._encoder:
            placed = memory + positions
            memory = feed_forward(attend_to_self(memory, placed, placed, memory))

        keys = memory + positions
        x = self._queries.new_zeros(count, *self._queries.shape)
        for attend_to_self, attend_to_picture, feed_forward in self._decoder:
            placed = x + self._queries
            x = attend_to_self(x, placed, placed, x)
            x = feed_forward(attend_to_picture(x, x + self._queries, keys, memory))

        boxes = x = self._norm(x)
        for layer in self._box_head:
            boxes = layer(boxes)
        return self._classifier(x), boxes.sigmoid()
