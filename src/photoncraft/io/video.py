"""MP4 and AVI files, through PyAV, read a frame at a time."""

import bisect
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io.assembly import typical_interval
from photoncraft.io.failures import CUT_SHORT, check_frame_size, check_plane_count
from photoncraft.io.tiff_metadata import record_in

SAMPLED_FRAMES = 8  # to tell a grey video that is stored as colour
CODEC_TINT = 3  # levels between red, green and blue that a lossy codec's rounding gives to grey
# FFmpeg would follow a playlist that is named like a video to other files and addresses.
ONLY_THESE_FORMATS = {"format_whitelist": "mov,mp4,avi,matroska", "protocol_whitelist": "file"}


def read_file(path: Path) -> list[Stack]:
    """The first video stream, in the depth at which it is stored."""
    video = Video(path)
    record = record_in(video.container.metadata.get("comment", ""))
    written = record.get("video", {})
    is_grey = written["is_grey"] if "is_grey" in written else video.is_grey()
    first = video.pixels(0, is_grey)
    rows, columns = written.get("shape", first.shape[:2])  # H.264 pads to an even size

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        frame = video.pixels(index[0], is_grey)
        if frame.shape != first.shape:
            raise InputError(f"its frames change in size, from {first.shape} to {frame.shape}")
        return frame[:rows, :columns]

    shape = (len(video.stamps), *first[:rows, :columns].shape)
    data = LazyArray(shape, first.dtype, range(1, len(shape)), fetch)
    stack = Stack(
        data,
        "TYXS"[: len(shape)],
        record=record,
        display_ranges=((0.0, float(np.iinfo(first.dtype).max)),),
        **calibration(written.get("steps", {"T": (video.interval, "s")})),
    )
    return [stack]


class Video:
    """Random access to frames. Reading on from the last one costs no seek."""

    def __init__(self, path: Path) -> None:
        self.container = av.open(
            str(path.absolute()), options=ONLY_THESE_FORMATS, metadata_errors="replace"
        )
        weakref.finalize(self, self.container.close)
        if not self.container.streams.video:
            raise InputError("it holds no video")
        self.stream = self.container.streams.video[0]
        if self.stream.codec_context is None or self.stream.format is None:
            raise InputError("it is damaged, or in a codec that FFmpeg lacks")
        check_plane_count(self.stream.frames)
        check_frame_size(self.stream.width * self.stream.height)
        self.is_avi = self.container.format.name == "avi"
        self.stamps, self._keyframes = self._index()
        self._lock = threading.Lock()
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._latest: av.VideoFrame | None = None
        self._latest_index = -1

    def _index(self) -> tuple[list[int], list[int]]:
        """The time stamp of every frame, and which frames decoding can start at."""
        stamps = []
        keyframes = []
        found = 0
        for packet in self.container.demux(self.stream):
            stamp = packet.dts if self.is_avi else packet.pts
            if not packet.size or stamp is None:
                continue
            if packet.is_corrupt:
                raise InputError(CUT_SHORT)
            found = stamp + 1 if self.is_avi else found + 1  # an AVI counts dropped frames too
            if not packet.is_discard:
                stamps.append(stamp)
            if packet.is_keyframe:
                keyframes.append(stamp)
        if not stamps or found + self._delay() < self.stream.frames:
            raise InputError(CUT_SHORT)
        stamps.sort()
        if self.is_avi and self.stream.codec_context.has_b_frames:
            return stamps, [0]  # it does not say when its frames are shown, so they are counted
        return stamps, sorted({0, *(bisect.bisect_left(stamps, key) for key in keyframes)})

    def _delay(self) -> int:
        """Empty frames that an AVI may count for a codec that reorders its frames."""
        return 2 if self.is_avi and self.stream.codec_context.has_b_frames else 0

    @property
    def interval(self) -> float:
        """In seconds."""
        return typical_interval(self.stamps) * float(self.stream.time_base or 0)

    def is_grey(self) -> bool:
        """Whether it is stored as grey, or none of some frames throughout it shows any colour."""
        if self.stream.format.name.startswith("gray"):
            return True
        starts = (
            self._keyframes if len(self._keyframes) >= SAMPLED_FRAMES else range(len(self.stamps))
        )
        picks = np.unique(np.linspace(0, len(starts) - 1, SAMPLED_FRAMES).astype(int))
        tint = CODEC_TINT if self.stream.format.name.startswith("yuv") else 0
        frames = (self.pixels(starts[pick], as_grey=False) for pick in picks)
        return all(np.ptp(frame, axis=-1).max() <= tint for frame in frames)

    def pixels(self, index: int, as_grey: bool) -> np.ndarray:
        """A frame, upright, as (Y, X) or as RGB."""
        with self._lock:
            frame = self._decode(index)
            is_deep = frame.format.components[0].bits > 8
            if frame.format.name.startswith("gray"):
                values = frame.to_ndarray(format="gray16le" if is_deep else "gray")
            else:
                values = frame.to_ndarray(format="rgb48le" if is_deep else "rgb24")
        if as_grey and values.ndim == 3:
            values = values[..., 1]
        return np.rot90(values, round(frame.rotation / 90))

    def _decode(self, index: int) -> av.VideoFrame:
        keyframe = self._keyframes[bisect.bisect_right(self._keyframes, index) - 1]
        if self._latest is None or not keyframe - 1 <= self._latest_index <= index:
            self._seek(keyframe)
        while self._latest is None or self._latest_index < index:
            self._latest = next(self._frames, None)
            self._latest_index += 1
            if self._latest is None:
                raise InputError(f"its frame {index + 1} cannot be decoded")
        return self._latest

    def _seek(self, keyframe: int) -> None:
        stamp = self.stamps[keyframe]
        self.container.seek(stamp, stream=self.stream)
        self._frames = self.container.decode(self.stream)
        if keyframe:  # the seek may land earlier, and a keyframe may be led by earlier frames
            self._frames = (frame for frame in self._frames if (frame.pts or 0) >= stamp)
        self._latest = None
        self._latest_index = keyframe - 1
