"""Paths that may be on Google Cloud Storage, where folders are only prefixes of names and any request can fail."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator

from etils import epath

from tfds_builders.common.errors import InputError

_CLIENTS = ("gcsfs", "fsspec", "array_record")


class StorageError(InputError):
    """A request to the storage failed, which says nothing about what is stored there."""

    @classmethod
    def at(cls, place: object, cause: BaseException) -> StorageError:
        return cls(f"Could not use {place}: {reason(cause)}. Check the path, the access rights and the connection.")


def reason(error: BaseException) -> str:
    """A client's message on one line, without the details in brackets that TensorStore appends."""
    message = re.split(r" \[(?:source locations|\w+=')", str(error))[0]
    return " ".join(message.split())[:400].rstrip(".") or type(error).__name__


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def storage_path(path: epath.PathLike) -> epath.Path:
    """An absolute path on a disk, or one on a bucket, which `resolve` would turn into a local one."""
    if not is_remote(path):
        return epath.Path(path).expanduser().resolve()
    if not os.fspath(path).startswith("gs://"):
        raise InputError(f"{path} is neither a local path nor on gs://. Copy or mount it there.")
    import fsspec

    # gcsfs would answer from its first listing for ever, and miss what TensorStore and other hosts write.
    settings = fsspec.config.conf.setdefault("gcs", {})
    if settings.get("use_listings_cache", True):
        listings = fsspec.filesystem("gcs", finalize_on_close=True).dircache  # epath may be using this one already.
        listings.use_listings_cache = settings["use_listings_cache"] = False
        listings.clear()
    return epath.Path(path)


def names_in(folder: epath.Path) -> set[str]:
    """Empty where there is no such folder. Unlike `is_dir`, this does not take a refused request for that."""
    try:
        return {path.name for path in folder.iterdir()}
    except FileNotFoundError, NotADirectoryError:
        return set()


@contextlib.contextmanager
def storage_errors(place: object) -> Iterator[None]:
    """Turns what a storage client raises into a `StorageError`. Their errors share no class, so it goes by origin."""
    try:
        yield
    except InputError, FileNotFoundError:
        raise
    except Exception as error:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if any(module.startswith(_CLIENTS) for module in modules):
            raise StorageError.at(place, error) from error
        raise
