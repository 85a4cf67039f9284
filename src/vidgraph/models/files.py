"""Files of weights and vectors: on the user's disk, or at a URL."""

import hashlib
import os
import shutil
import tempfile
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from vidgraph.schemas.errors import SetupError, UsageError

_TIMEOUT_S = 60


def describe_file(path: Path) -> str:
    """A fingerprint of the content, so that a moved or copied file is still the same file."""
    try:
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def download(url: str) -> Path:
    """The file at `url`, kept in the user's cache folder. It appears there whole or not at all."""
    from urllib.request import urlopen

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vidgraph")
    name = PurePosixPath(urlsplit(url).path).name
    path = cache / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}-{name}"
    if path.is_file():
        return path
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            partial = Path(folder, name)
            with urlopen(url, timeout=_TIMEOUT_S) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:  # bytes that were announced and never came
                    raise ConnectionError("the connection closed early")
            partial.replace(path)
    except (OSError, HTTPException) as error:
        raise SetupError(
            f"Cannot download {url}: {error}. Fetch it another way and pass the file."
        ) from error
    return path
