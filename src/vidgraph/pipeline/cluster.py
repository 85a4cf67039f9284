"""What a Ray cluster has, what it could have, and asking it for more."""

import math

import ray

from vidgraph.pipeline.placement import Node

_VIDEOS_PER_GPU = 20
_VIDEOS_PER_CORE = 4
_LARGEST_REQUEST = 1000


def live_nodes(most_cpus: float = math.inf) -> list[Node]:
    return [
        Node(
            node["NodeID"],
            min(node["Resources"].get("CPU", 0), most_cpus),
            int(node["Resources"].get("GPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def is_alive(node_id: str) -> bool:
    return any(node.node_id == node_id for node in live_nodes())


class Autoscaler:
    """Tasks are pinned to nodes that exist, so the autoscaler has to be told of the backlog."""

    def __init__(self) -> None:
        limits = ray._private.state.state.get_max_resources_from_cluster_config() or {}
        self._offers = {name for name, most in limits.items() if most > 0}
        self._requested: list[dict[str, int]] = []

    def offers(self, resource: str) -> bool:
        return resource in self._offers

    def request(self, resource: str, videos_left: int) -> None:
        videos_each = _VIDEOS_PER_GPU if resource == "GPU" else _VIDEOS_PER_CORE
        count = min(math.ceil(videos_left / videos_each), _LARGEST_REQUEST)
        if (bundles := [{resource: 1}] * count) != self._requested:
            from ray.autoscaler.sdk import request_resources

            request_resources(bundles=bundles)
            self._requested = bundles
