"""Writes TensorBoard's event files, without ever stopping or holding up the run.

tensorboardX's own writer blocks for ever after one failed write, and uploads its whole file to a bucket at every flush.
"""

import collections
import itertools
import logging
import struct
import threading
import time
from collections.abc import Callable

from etils import epath
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from tfds_builders.common.buckets import is_remote

log = logging.getLogger(__name__)

FLUSH_SECONDS = 30.0
_CLOSE_SECONDS = 5.0
# While writes fail or hang, the newest events up to these limits wait for the next try.
_MAX_QUEUED_EVENTS = 100_000
_MAX_UNWRITTEN_BYTES = 32 * 2**20


class EventLog:
    """On a disk it appends to one file. Objects on a bucket cannot grow, so there each flush makes a new one."""

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        self._folder = folder
        # TensorBoard reads the files in the order of their names.
        self._names = (f"events.out.tfevents.{time.time():.6f}.{number}.chs" for number in itertools.count())
        self._file: epath.Path | None = None
        self._queued: collections.deque[Event] = collections.deque(maxlen=_MAX_QUEUED_EVENTS)
        # This hides what an interrupted run logged after its last checkpoint.
        start = SessionLog(status=SessionLog.START)
        self._queued.append(Event(wall_time=time.time(), step=first_step, session_log=start))
        self._unwritten = b""
        self._warned = False
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_flushing, daemon=True)
        self._writer.start()

    def add(self, step: int, summarise: Callable[[], Summary]) -> None:
        try:
            self._queued.append(Event(wall_time=time.time(), step=step, summary=summarise()))
        except Exception as error:
            self._warn(error)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(_CLOSE_SECONDS)

    def _keep_flushing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(FLUSH_SECONDS)
            try:
                self._flush()
            except Exception as error:  # Each storage client has errors of its own.
                self._file = None  # It may end in half a record, beyond which nothing could be read.
                self._warn(error)

    def _flush(self) -> None:
        fresh = b"".join(_record(self._queued.popleft()) for _ in range(len(self._queued)))
        self._unwritten = fresh if len(self._unwritten) > _MAX_UNWRITTEN_BYTES else self._unwritten + fresh
        if not self._unwritten:
            return
        if self._file is None or is_remote(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = self._folder / next(self._names)
            self._file.write_bytes(
                _record(Event(wall_time=time.time(), file_version="brain.Event:2")) + self._unwritten
            )
        else:
            with self._file.open("ab") as file:
                file.write(self._unwritten)
        self._unwritten, self._warned = b"", False

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            log.warning("Could not log to %s: %s. Training goes on.", self._folder, error)
        self._warned = True


def _record(event: Event) -> bytes:
    """In TFRecord's framing."""
    content = event.SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(content)), content)
    )
