"""The model actors of a job, kept in step with the cluster's nodes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vidgraph.pipeline.cluster import is_alive
from vidgraph.pipeline.files import read_range
from vidgraph.pipeline.placement import Post
from vidgraph.pipeline.serving import PERCEIVER, Loader, ModelFacts, ModelServer
from vidgraph.schemas.errors import SetupError

_DEATHS_WHILE_LOADING = 3


class DetectorActor(ModelServer):
    """Holds the detector and I3D. A class of its own, so that Ray's tools show what it is."""


class PredictorActor(ModelServer):
    """Holds the predicate models."""


class DriverDisk:
    """Lets other nodes read files that only the driver's node has."""

    def read(self, path: str, offset: int, length: int) -> bytes:
        return read_range(path, offset, length)


def pinned_to(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _start_actor(body: type, node_id: str, **options: Any) -> ActorHandle:
    actor: Any = ray.remote(body)
    return actor.options(num_cpus=0, scheduling_strategy=pinned_to(node_id), **options).remote()


@dataclass(eq=False, slots=True)
class Member:
    post: Post
    handle: ActorHandle
    placed: ray.ObjectRef
    loaded: ray.ObjectRef
    ended: ray.ObjectRef
    is_placed: bool = False
    is_loaded: bool = False
    is_wanted: bool = True
    users: int = 0  # the running tasks that call it


class Crew:
    def __init__(self, loaders: Mapping[str, Loader]) -> None:
        self.roles = tuple(loaders)
        self.facts: dict[str, ModelFacts] = {}  # per role, once one of its actors has loaded
        self._loaders = {role: ray.put(loader) for role, loader in loaders.items()}
        self._members: list[Member] = []
        self._deaths: Counter[Post] = Counter()
        self._driver_node = ray.get_runtime_context().get_node_id()
        self._driver_disk: ActorHandle | None = None

    def staff(self, posts: Sequence[Post]) -> None:
        """Start what is missing. An actor that is not wanted goes once its tasks have ended."""
        for member in list(self._members):
            member.is_wanted = member.is_wanted and member.post in posts
            if not member.is_wanted and not member.users:
                self.dismiss(member)
        filled = {member.post for member in self._members if member.is_wanted}
        self._members += [self._start(post) for post in posts if post not in filled]

    def pending(self) -> list[ray.ObjectRef]:
        """What the driver should wait for."""
        return [
            reference
            for member in self._members
            for reference, arrived in (
                (member.placed, member.is_placed),
                (member.loaded, member.is_loaded),
                (member.ended, False),
            )
            if not arrived
        ]

    def notice(self, ready: set[ray.ObjectRef]) -> None:
        """Take in those of `pending` that have arrived. Raises if a model cannot be loaded."""
        for member in list(self._members):
            try:
                if member.ended in ready:
                    raise ray.get(member.ended)
                if member.placed in ready:
                    ray.get(member.placed)
                    member.is_placed = True
                if member.loaded in ready:
                    self.facts[member.post.role] = ray.get(member.loaded)
                    member.is_loaded = True
                    self._deaths.pop(member.post, None)
            except RayError as error:
                self._bury(member, error)

    def available(self, role: str, node_id: str) -> list[Member]:
        """Those that a task on this node may call, the best first. Frames never leave a node."""
        members = [m for m in self._members if m.post.role == role and m.is_placed and m.is_wanted]
        if role == PERCEIVER:
            members = [member for member in members if member.post.node_id == node_id]
        return sorted(members, key=lambda member: (member.users, member.post.node_id != node_id))

    def driver_disk(self, node_id: str) -> ActorHandle | None:
        if node_id != self._driver_node and self._driver_disk is None:
            self._driver_disk = _start_actor(
                DriverDisk,
                self._driver_node,
                max_concurrency=16,
                max_restarts=-1,
                max_task_retries=2,
            )
        return None if node_id == self._driver_node else self._driver_disk

    def dismiss(self, member: Member) -> None:
        if member in self._members:
            self._members.remove(member)
            ray.kill(member.handle)

    def close(self) -> None:
        for member in list(self._members):
            self.dismiss(member)
        if self._driver_disk:
            ray.kill(self._driver_disk)

    def _start(self, post: Post) -> Member:
        is_perceiver = post.role == PERCEIVER
        handle = _start_actor(
            DetectorActor if is_perceiver else PredictorActor,
            post.node_id,
            num_gpus=post.gpu_share,
            max_concurrency=64 if is_perceiver else 8,
        )
        placed: ray.ObjectRef = handle.__ray_ready__.remote()
        loader = self._loaders[post.role]
        ended = handle.serve.remote(loader, has_gpu=post.gpu_share > 0, threads=post.threads)
        return Member(post, handle, placed, handle.facts.remote(), ended)

    def _bury(self, member: Member, error: RayError) -> None:
        self.dismiss(member)
        self._deaths[member.post] += not member.is_loaded
        if self._deaths[member.post] >= _DEATHS_WHILE_LOADING and is_alive(member.post.node_id):
            raise SetupError(
                f"The {member.post.role}'s process died {_DEATHS_WHILE_LOADING} times while it "
                "started. Check that the node has memory to spare and the same vidgraph "
                f"installed. {str(error).strip().splitlines()[-1]}"
            ) from error
