"""Reads a live stream on a thread of its own and keeps only its newest frame, so that a slow count never lags."""

import contextlib
import datetime
import errno
import functools
import logging
import queue
import ssl
import sys
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from chs_jax.predict.video import Frame, frames_of, pyav, upright_picture
from chs_jax.streams import STANDARD_INPUT, Stream
from tfds_builders.common.errors import InputError

log = logging.getLogger(__name__)

# A stream that sends nothing for so long counts as lost.
_SILENCE_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 8.0


def read_stream(stream: Stream, interval: float = 0) -> Generator[Frame]:
    """Yields the newest frame whenever it is asked, at most once in each `interval` seconds.

    Only standard input ends. An address or a redirection that holds a file of known size is read whole, as files are.
    """
    counted, last = 0, None
    with contextlib.closing(_Receiver(stream, interval)) as receiver:
        while frame := receiver.take():
            counted += 1
            yield frame._replace(gap=frame.gap - last.gap if last else 0.0)
            if frame.clock and interval:
                receiver.wait_for_next(interval)
            last = frame
    if counted < receiver.received and not interval:
        log.warning(
            "Counted %d of %d frames, since a pipe is taken to be live. To count them all, give the file's name.",
            counted,
            receiver.received,
        )


class _Receiver:
    """The `gap` of its frames is the sum of all gaps so far, so that none is lost with a frame that is dropped."""

    def __init__(self, stream: Stream, interval: float) -> None:
        self._stream, self._interval, self._av = stream, interval, pyav()
        self.received = 0
        self._first_at = self._latest_at = self._lost_seconds = 0.0
        # A function that makes the frame, since most are dropped before they are converted. Last, an error or None.
        self._waiting: queue.Queue[Callable[[], Frame] | Exception | None] = queue.Queue(1)
        self._closed, self._ended = threading.Event(), threading.Event()
        # FFmpeg cannot be interrupted while it waits, so even opening happens here, and the thread may be left behind.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self) -> Frame | None:
        item = self._waiting.get()
        if isinstance(item, Exception):
            raise item
        return item() if item else None

    def wait_for_next(self, interval: float) -> None:
        """Until the next multiple of `interval` since the first frame."""
        self._ended.wait(-(time.monotonic() - self._first_at) % interval)

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _run(self) -> None:
        ending: Exception | None = None
        try:
            self._receive()
        except (self._av.FFmpegError, OSError) as error:  # Its own text holds the address.
            ending = InputError(f"{self._stream}: cannot be read as video ({self._reason(error)}).")
        except Exception as error:
            ending = error
        self._ended.set()
        self._hand_over(ending)

    def _receive(self) -> None:
        with self._open() as container:
            if (container.size or 0) > 0 and container.format.name != "hls":
                for frame in frames_of(container, self._stream, self._interval):
                    if not self._hand_over(functools.partial(Frame, *frame)):
                        break
                return
            reason = self._follow(container)
        if not self.received:
            raise InputError(f"{self._stream}: no frame could be read ({reason}).")
        while self._stream.address != STANDARD_INPUT and not self._closed.is_set():
            log.warning("%s was lost (%s). Reconnecting.", self._stream, reason)
            reason = self._reconnect()

    def _reconnect(self) -> str:
        """Tries until frames come again, follows those, and says why they ended."""
        delay, received, reason = _FIRST_RETRY_SECONDS, self.received, ""
        while self.received == received and not self._closed.wait(delay):
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
            with contextlib.suppress(self._av.FFmpegError, OSError), self._open() as container:
                reason = self._follow(container)
        return reason

    def _follow(self, container: Any) -> str:
        """Decodes until the connection ends, and says why it did."""
        if not container.streams.video:
            return "there is no video in it"
        video, follows_gap = container.streams.video[0], self.received > 0
        try:
            for packet in container.demux(video):
                if self._closed.is_set():
                    break
                with contextlib.suppress(self._av.InvalidDataError):  # A stream may be joined between key frames.
                    for decoded in packet.decode():
                        if not decoded.is_corrupt:
                            self._offer(decoded, video.sample_aspect_ratio, follows_gap)
                            follows_gap = False
        except (self._av.FFmpegError, OSError) as error:
            return self._reason(error)
        return "it ended"

    def _offer(self, decoded: Any, pixel_aspect: Any, follows_gap: bool) -> None:
        now, clock = time.monotonic(), datetime.datetime.now().astimezone()
        if follows_gap:
            log.warning("%s is back after a gap of %.1f seconds.", self._stream, now - self._latest_at)
            self._lost_seconds += now - self._latest_at
        self._first_at, self._latest_at = self._first_at if self.received else now, now
        make = functools.partial(Frame, self.received, now - self._first_at, clock=clock, gap=self._lost_seconds)
        self.received += 1
        with contextlib.suppress(queue.Empty):
            self._waiting.get_nowait()
        self._waiting.put(lambda: make(upright_picture(decoded, pixel_aspect)))

    def _hand_over(self, item: Callable[[], Frame] | Exception | None) -> bool:
        """Waits for room, and drops nothing. False if nobody is reading any more."""
        while not self._closed.is_set():
            with contextlib.suppress(queue.Full):
                self._waiting.put(item, timeout=0.1)
                return True
        return False

    def _open(self) -> Any:
        if self._stream.address == STANDARD_INPUT:
            if sys.stdin.isatty():
                raise InputError("Standard input is a terminal. Pipe a video into the command.")
            return self._av.open("fd:")
        options = {"fpsprobesize": "0"}  # Measuring the frame rate would delay the first frame.
        if self._stream.address.startswith("rtsp:"):
            options["rtsp_transport"] = "tcp"  # Over UDP, lost packets would smear the picture.
        if self._stream.address.startswith("https:"):  # Older FFmpegs check no certificate unless they are told to.
            authorities = ssl.get_default_verify_paths().cafile
            options |= {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
        kind = "v4l2" if self._stream.is_camera else None
        return self._av.open(self._stream.address, format=kind, container_options=options, timeout=_SILENCE_SECONDS)

    def _reason(self, error: Any) -> str:
        if isinstance(error, self._av.ExitError):
            return f"no data for {_SILENCE_SECONDS:.0f} seconds"
        if error.errno == errno.EIO and self._stream.address.startswith("https:"):  # FFmpeg says no more than that.
            return "no secure connection; if the server has its own certificate, name that in SSL_CERT_FILE"
        return error.strerror
