"""One writer per output folder. A writer that died keeps no one out."""

import logging
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import filelock
from pyarrow import fs
from pydantic import BaseModel

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.store.filesystems import is_local, read_bytes, write_whole
from vidgraph.store.owner import Owner

logger = logging.getLogger(__name__)


class WriterLock(Protocol):
    def check(self) -> None:
        """Raise if another writer has taken over."""

    def release(self) -> None: ...


def lock_output(filesystem: fs.FileSystem, path: str, shown: str) -> WriterLock:
    return _FileLock(path, shown) if is_local(filesystem) else Lease(filesystem, path, shown)


def _busy(shown: str) -> UsageError:
    return UsageError(f"Another run is writing to {shown}. Wait for it, or choose another folder.")


class _FileLock:
    """The operating system releases it when its process dies."""

    def __init__(self, path: str, shown: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _busy(shown) from None

    def check(self) -> None:
        """No one can take over."""

    def release(self) -> None:
        self._lock.release()


class _Claim(BaseModel):
    owner: Owner
    token: str
    # Always as long, since a reader asks for an object's size first and for its content later.
    beat: str = "0" * 8


class Lease:
    """An object that its holder keeps rewriting. One that stops changing has no holder.

    No two clocks are compared. pyarrow has no conditional write, so a claim is read back after a
    pause, and again before each commit.
    """

    def __init__(
        self, filesystem: fs.FileSystem, path: str, shown: str, *, beat_s: float = 3.0
    ) -> None:
        self._filesystem, self._path, self._shown = filesystem, path, shown
        self._beat_s = beat_s
        self._claim = _Claim(owner=Owner.this_process(), token=secrets.token_hex(8))
        self._wait_for_holder()
        self._write()
        time.sleep(beat_s / 3)
        if not self._is_held():
            raise _busy(shown)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def check(self) -> None:
        if not self._is_held():
            raise SetupError(f"Another run has taken over {self._shown}, so this one stops.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):  # then it runs out by itself
            if self._is_held():
                self._filesystem.delete_file(self._path)

    def _wait_for_holder(self) -> None:
        seen = self._read()
        if seen is None:
            return
        if seen.owner.is_alive():
            raise _busy(self._shown)
        # Containers share host names, so a process that is not found is only probably dead.
        beats = 12 if seen.owner.is_alive() is None else 2
        logger.info("Checking whether the run on %s still writes there.", seen.owner.host)
        deadline = time.monotonic() + beats * self._beat_s
        while time.monotonic() < deadline:
            time.sleep(self._beat_s / 3)
            if (now := self._read()) is None:
                return
            if now != seen:
                raise _busy(self._shown)

    def _beat(self) -> None:
        while not self._released.wait(self._beat_s):
            with suppress(OSError):  # a store that stays away fails the next commit
                if not self._is_held():
                    return
                self._claim.beat = secrets.token_hex(4)
                self._write()

    def _is_held(self) -> bool:
        claim = self._read()
        return claim is not None and claim.token == self._claim.token

    def _read(self) -> _Claim | None:
        try:
            return _Claim.model_validate_json(read_bytes(self._filesystem, self._path))
        except (FileNotFoundError, ValueError):
            return None

    def _write(self) -> None:
        with write_whole(self._filesystem, self._path) as stream:
            stream.write(self._claim.model_dump_json().encode())
