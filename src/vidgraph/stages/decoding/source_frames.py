"""Every frame of a video stream in display order, past any damage, with its index and time."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
from av.format import Flags

from vidgraph.stages.decoding.container import VideoFile
from vidgraph.stages.decoding.timeline import Timeline
from vidgraph.stages.sampling import time_slot

_DEFAULT_RATE = 25
_MAX_RATE = 2000
_MAX_READ_FAILURES = 100
# H.264 reorders at most this many frames.
_REORDER_DEPTH = 16


@dataclass(frozen=True, slots=True)
class Picture:
    """A decoded frame, not yet converted."""

    frame: av.VideoFrame
    pixel_aspect: Fraction


@dataclass(frozen=True, slots=True)
class SourceFrame:
    index: int
    time_s: float
    picture: Picture


class SourceFrames:
    """Iterate once. The counts, times and `error` are final when the iteration ends.

    With `only_at_fps`, frames that will not be analysed at that rate, and that no other frame is
    predicted from, are counted but neither decoded nor yielded.
    """

    def __init__(self, file: VideoFile, *, only_at_fps: float | None, threads: int) -> None:
        self._file = file
        self._stream = stream = file.stream
        self._decoder = stream.codec_context
        self._decoder.thread_type = "AUTO"
        self._decoder.thread_count = threads
        self._tick_s = float(stream.time_base or 1)
        self._stated_size = (self._decoder.width, self._decoder.height)
        self._stated_aspect = stream.sample_aspect_ratio

        flags = Flags(file.container.format.flags)
        rates = [stream.average_rate, stream.guessed_rate]
        if (
            Flags.no_timestamps in flags
        ):  # a raw stream, whose average rate is the demuxer's default
            rates.insert(0, self._decoder.framerate)
        self.stated_rate = float(
            next((r for r in rates if r and 0 < r <= _MAX_RATE), _DEFAULT_RATE)
        )
        # FFmpeg's guesses at AVI's display times are uneven, and late by the decoder's delay.
        self._has_decoding_times_only = file.format_name == "avi"
        start = None if self._has_decoding_times_only else file.container.start_time
        self._timeline = Timeline(
            step_s=1 / self.stated_rate,
            start_s=None if start is None else start / av.time_base,
            may_jump=Flags.ts_discont in flags,
        )

        # Only these containers hold one frame a packet, each with its display time.
        can_skip = file.format_name in ("mov", "matroska") and self._decoder.name == "h264"
        self._only_at_fps = only_at_fps if can_skip else None
        self._recent_pts: deque[int] = deque(maxlen=_REORDER_DEPTH)
        self._skippable_pts: list[int] = []  # a heap

        self.count = 0
        self.start_s = 0.0
        self.end_s = 0.0
        self._last_duration_s = 0.0
        self._packets_end_s = 0.0
        self._first_fault: tuple[float, str] | None = None
        self._last_fault_count = 0

    def __iter__(self) -> Iterator[SourceFrame]:
        last_s = None
        step_s = 1 / self.stated_rate
        for time_s, picture in self._timeline.place(self._stamped_pictures()):
            if last_s is None:
                self.start_s = time_s
            else:
                step_s = time_s - last_s
            last_s = time_s
            self.count += 1
            self.end_s = time_s + step_s
            if picture is not None:
                yield SourceFrame(self.count - 1, time_s, picture)
        if last_s is not None and self._last_duration_s > 1 / _MAX_RATE:
            self.end_s = last_s + self._last_duration_s

    def seek(self, time_s: float) -> bool:
        """Make a new iteration start at or before `time_s`, if the container has an index.

        Call it after the first frame. Times stay right; indices and counts do not.
        """
        origin_s = self._timeline.origin_s
        if origin_s is None or self._file.format_name not in ("mov", "matroska"):
            return False
        # A keyframe's followers may be shown before it, and need the keyframe before.
        target_s = origin_s + time_s - _REORDER_DEPTH / self.stated_rate
        try:
            self._file.container.seek(int(target_s / self._tick_s), stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    @property
    def error(self) -> str | None:
        if self._file.is_cut_short(self._packets_end_s):
            _, stated_s = self._file.stated_length()
            whole = f" of {stated_s:.2f} s" if stated_s > self.end_s + 0.01 else ""
            return (
                f"The file is truncated: decoding stopped at {self.end_s:.2f} s{whole}, "
                f"after {self.count} frames."
            )
        if self._first_fault is None:
            return None
        time_s, cause = self._first_fault
        # A decoder holds back a few frames, which come out after a fault in the last packet.
        if self.count - self._last_fault_count > _REORDER_DEPTH:
            ending = f"went on to {self.end_s:.2f} s"
        else:
            ending = f"stopped at {self.end_s:.2f} s"
        return f"The video is damaged near {time_s:.2f} s ({cause}); decoding {ending}."

    def _note_fault(self, cause: str) -> None:
        self._first_fault = self._first_fault or (self.end_s, cause)
        self._last_fault_count = self.count

    def _packets(self) -> Iterator[av.Packet]:
        for _ in range(_MAX_READ_FAILURES):
            try:
                for packet in self._file.container.demux():
                    if not packet.size:
                        continue
                    stamp = packet.dts if packet.pts is None else packet.pts
                    if stamp is not None:
                        tick = packet.time_base
                        end_s = (stamp + (packet.duration or 0)) * tick.numerator / tick.denominator
                        self._packets_end_s = max(self._packets_end_s, end_s)
                    if packet.stream_index == self._stream.index:
                        yield packet
            except av.FFmpegError as error:
                self._note_fault(str(error.strerror))
            except IndexError:  # PyAV's, at the end of a broadcast that gained a stream on the way
                return
            else:
                return

    def _frames(self) -> Iterator[av.VideoFrame]:
        # A recording may begin between keyframes. What precedes the first one is not damage.
        started = False
        packet = None
        for packet in self._packets():
            started = started or packet.is_keyframe
            if self._only_at_fps is not None:
                skip = self._is_skippable(packet, self._only_at_fps)
                self._decoder.skip_frame = "NONREF" if skip else "DEFAULT"
            yield from self._decode(packet, is_damage=started)
        if packet is not None and packet.is_corrupt:
            self._note_fault("the last frame is incomplete")
        yield from self._decode(None, is_damage=started)

    def _decode(self, packet: av.Packet | None, *, is_damage: bool) -> list[av.VideoFrame]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            if is_damage:
                self._note_fault(str(error.strerror))
            return []
        if is_damage and any(frame.is_corrupt for frame in frames):
            self._note_fault("part of a picture is missing")
        return frames

    def _is_skippable(self, packet: av.Packet, fps: float) -> bool:
        """Whether this is a reordered frame with an earlier one in its time slot."""
        pts, origin_s = packet.pts, self._timeline.origin_s
        if pts is None or packet.is_discard:
            return False
        before = max((other for other in self._recent_pts if other < pts), default=None)
        reordered = pts < max(self._recent_pts, default=pts) and pts not in self._recent_pts
        self._recent_pts.append(pts)
        if before is None or not reordered or origin_s is None or self._timeline.repaired:
            return False
        before_s, time_s = (stamp * self._tick_s - origin_s for stamp in (before, pts))
        if before_s < 0 or time_slot(before_s, fps) != time_slot(time_s, fps):
            return False
        heapq.heappush(self._skippable_pts, pts)
        return True

    def _stamped_pictures(self) -> Iterator[tuple[float | None, Picture | None]]:
        for frame in self._frames():
            if frame.interlaced_frame and self._only_at_fps is not None:  # a packet may be a field
                self._only_at_fps = None
                self._decoder.skip_frame = "DEFAULT"
            while self._skippable_pts and self._skippable_pts[0] <= (frame.pts or 0):
                if (pts := heapq.heappop(self._skippable_pts)) != frame.pts:
                    yield pts * self._tick_s, None
            stamp = frame.dts if self._has_decoding_times_only else frame.best_effort_timestamp
            self._last_duration_s = (frame.duration or 0) * self._tick_s
            # The container's pixel aspect overrides the codec's, until the picture changes size.
            resized = (frame.width, frame.height) != self._stated_size
            aspect = self._decoder.sample_aspect_ratio if resized else self._stated_aspect
            terms = (aspect.numerator, aspect.denominator) if aspect and aspect > 0 else (1, 1)
            picture = Picture(frame, Fraction(*terms))
            yield (None if stamp is None else stamp * self._tick_s), picture
        # An edit list may hide the frame that followed these.
        if self._first_fault is None:
            yield from ((pts * self._tick_s, None) for pts in sorted(self._skippable_pts))
