"""Which node holds which models. Frames stay on the node that decodes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vidgraph.pipeline.serving import PERCEIVER, PREDICTOR

_CORES_PER_CPU_DETECTOR = 16
_PREDICTOR_GPU_SHARE = 0.001


@dataclass(frozen=True, slots=True)
class Node:
    node_id: str
    cpus: float
    gpus: int

    @property
    def slots(self) -> int:
        """How many tasks it runs at once. A GPU node that declares no CPU still has to decode."""
        return max(int(self.cpus), int(self.cpus > 0), self.gpus)


@dataclass(frozen=True, slots=True)
class Post:
    """A place for one actor. It reserves no CPU, which on a small node would starve the tasks."""

    role: str
    node_id: str
    index: int
    gpu_share: float
    threads: int


@dataclass(frozen=True, slots=True)
class Demand:
    perceives: bool
    predicts: bool
    device: str
    detectors_per_gpu: int
    videos: int  # listed so far
    size: int  # their bytes


def place_models(nodes: Sequence[Node], demand: Demand) -> list[Post]:
    """Models go to the nodes with GPUs if there are any, and no more start than can be used."""
    gpu_nodes = [node for node in nodes if node.gpus and demand.device != "cpu"]
    on_gpu = bool(gpu_nodes) or demand.device == "cuda"
    hosts = gpu_nodes if on_gpu else [node for node in nodes if node.cpus]
    posts = []
    if demand.perceives:
        posts = [post for node in hosts for post in _perceivers(node, demand, on_gpu)]
        posts = posts[: demand.videos]
        hosts = [node for node in hosts if any(post.node_id == node.node_id for post in posts)]
    if demand.predicts:
        share = _PREDICTOR_GPU_SHARE if on_gpu else 0
        predictors = [
            Post(PREDICTOR, node.node_id, index, share, threads=1)
            for node in hosts
            for index in range(_predictors_on(node, demand, on_gpu))
        ]
        # Starting one costs seconds, which a few small files do not repay.
        worth = min(demand.videos, 1 + max(demand.videos // 200, demand.size // (8 << 20)))
        posts += sorted(predictors, key=lambda post: post.index)[:worth]
    return posts


def _perceivers(node: Node, demand: Demand, on_gpu: bool) -> list[Post]:
    if on_gpu:
        count = node.gpus * demand.detectors_per_gpu
        # Just too much for one more to fit on the same GPU, which leaves room for the predictors.
        share = round(1 / (demand.detectors_per_gpu + 1) + 0.005, 3)
    else:
        count, share = max(node.slots // _CORES_PER_CPU_DETECTOR, 1), 0
    threads = max(node.slots // min(count, max(demand.videos, 1)), 1)
    return [Post(PERCEIVER, node.node_id, index, share, threads) for index in range(count)]


def _predictors_on(node: Node, demand: Demand, on_gpu: bool) -> int:
    """Without a detector they do most of the work; beside one on a CPU, next to none."""
    cores_each = 1.5 if not demand.perceives else 3 if on_gpu else 32
    return min(math.ceil(node.slots / cores_each), 48)
