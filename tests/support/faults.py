"""Faults for Ray's workers. Each public function is a set-up hook, called in every worker."""

import errno
import os
import signal
import time
from pathlib import Path


def _break_down(path):
    name = Path(path).stem
    if name.startswith("once"):
        marker = Path(path).with_suffix(".struck")
        if marker.exists():
            return
        marker.touch()
    if "crash" in name:
        os.kill(os.getpid(), signal.SIGKILL)
    if "freeze" in name:
        os.kill(os.getpid(), signal.SIGSTOP)
    if "hang" in name:
        time.sleep(3600)
    if "memory" in name:
        raise MemoryError
    if "full-disk" in name:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def hide_the_drivers_disk():
    from vidgraph.pipeline.files import File

    File.is_on_this_disk = lambda _: False


def break_down_by_name():
    from vidgraph.pipeline.process import VideoProcessor

    relate = VideoProcessor._relate
    process = VideoProcessor.__call__

    def remembering(self, work):
        self.uri = work.video.uri
        return process(self, work)

    def breaking(self, *arguments):  # by now the video has sent rows, which must not be kept
        _break_down(self.uri)
        return relate(self, *arguments)

    VideoProcessor.__call__, VideoProcessor._relate = remembering, breaking
