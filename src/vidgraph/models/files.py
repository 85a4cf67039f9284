"""Files of weights and vectors that the user names."""

import hashlib
from pathlib import Path

from vidgraph.schemas.errors import UsageError


def describe_file(path: Path) -> str:
    """A fingerprint of the content, so that a moved or copied file is still the same file."""
    try:
        with path.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
