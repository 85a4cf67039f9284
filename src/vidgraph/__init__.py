"""Scene graphs from videos, in Parquet. `run` makes an output folder and `open` reads one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vidgraph.explore.corpus import open
    from vidgraph.pipeline.api import run
    from vidgraph.schemas.config import Config
    from vidgraph.schemas.errors import VidgraphError

__all__ = ["Config", "VidgraphError", "open", "run"]

# Imported on first use, so that `vidgraph --help` loads no heavy library.
_HOMES = {
    "Config": "vidgraph.schemas.config",
    "VidgraphError": "vidgraph.schemas.errors",
    "open": "vidgraph.explore.corpus",
    "run": "vidgraph.pipeline.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("vidgraph")
    if name not in _HOMES:
        raise AttributeError(f"module 'vidgraph' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
