"""Sole use of a folder on a bucket, which has no locks."""

import contextlib
import threading
import time
import uuid
from typing import Any

import tensorstore
from etils import epath

from tfds_builders.common.buckets import StorageError
from tfds_builders.common.errors import InputError

RENEWAL_SECONDS = 10.0
_RENEWALS_TO_EXPIRE = 3
_FILE = ".lease"
_ANSWER_SECONDS = 60
# TensorStore's own 32 retries would hide an outage for a quarter of an hour.
_CONTEXT = {"gcs_request_retries": {"max_retries": 5}}


class Lease(contextlib.AbstractContextManager["Lease"]):
    """Its holder keeps rewriting a file, so one that stays the same belongs to a process that has died or stalled.

    Every write is a compare-and-swap. Of two contenders only one wins, and a holder that was replaced cannot return.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._store = tensorstore.KvStore.open(f"{folder.as_uri()}/", context=tensorstore.Context(_CONTEXT)).result()
        self._holder = uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._lost = False

    def acquire(self) -> bool:
        """Returns False if a live process holds the lease. It takes three renewals' time to rule that out."""
        first = latest = self._read()
        expiry = time.monotonic() + _RENEWALS_TO_EXPIRE * RENEWAL_SECONDS
        while latest.state == "value" and time.monotonic() < expiry:
            time.sleep(RENEWAL_SECONDS / 10)
            latest = self._read()
            if latest.state == "value" and latest.stamp.generation != first.stamp.generation:
                return False
        self._replace(latest, self._holder)
        if self._read().value != self._holder:
            return False
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return True

    def check(self) -> None:
        """Raises if the last renewal found the lease lost. It makes no request."""
        if self._lost:
            raise InputError(
                f"This process has lost its lease on {self._folder}, and writes nothing more there. Another has taken "
                f"over while this one was stalled, or {_FILE} was deleted. If no other is running, start again."
            )

    def confirm(self) -> None:
        """Like `check`, but asks the bucket. Call it before each write."""
        self._read_own()
        self.check()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(StorageError):  # Then it expires.
            while own := self._read_own():  # A renewal may come in between.
                self._replace(own, None)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS) and not self._lost:
            with contextlib.suppress(StorageError):  # The next renewal may get through.
                if own := self._read_own():
                    self._replace(own, self._holder)

    def _read_own(self) -> Any:
        current = self._read()
        self._lost |= current.value != self._holder
        return None if self._lost else current

    def _read(self) -> Any:
        return self._answer(self._store.read(_FILE))

    def _replace(self, seen: Any, content: bytes | None) -> None:
        """Does nothing if the file has changed since it was `seen`. None deletes it."""
        self._answer(self._store.write(_FILE, content, if_equal=seen.stamp.generation))

    def _answer(self, request: Any) -> Any:
        try:
            return request.result(timeout=_ANSWER_SECONDS)
        except (ValueError, TimeoutError) as error:
            raise StorageError.at(self._folder, error) from error
