"""Which process writes an output folder."""

import os
import socket
from dataclasses import dataclass
from typing import Self

import psutil


@dataclass(frozen=True, slots=True)
class Owner:
    """A process, told apart from a later one with the same id."""

    host: str
    pid: int
    started: float

    @classmethod
    def this_process(cls) -> Self:
        started = psutil.Process().create_time()
        return cls(host=socket.gethostname(), pid=os.getpid(), started=started)

    def is_alive(self) -> bool | None:
        """None if it is on another machine."""
        if self.host != socket.gethostname():
            return None
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.started) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
