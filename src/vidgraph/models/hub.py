"""Files from the Hugging Face hub: from the cache if they are there, with no network call."""

import re
from pathlib import Path

from vidgraph.schemas.errors import SetupError


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def fetch_from_hub(repository: str, filename: str, revision: str | None = None) -> Path:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:
        raise SetupError(f"Cannot download {filename} of {repository}: {error}") from error
