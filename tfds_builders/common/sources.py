"""The files of a raw data set, whether they are unpacked or still in zip archives."""

import collections
import dataclasses
import functools
import lzma
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from etils import epath

from tfds_builders.common.buckets import StorageError, is_remote, storage_path
from tfds_builders.common.decoding import decode_text
from tfds_builders.common.errors import InputError
from tfds_builders.images import IMAGE_SUFFIXES

_UTF8_FLAG = 0x800
# In an archive on a bucket. Its members are not read in order, so most of gcsfs's own 5 MB would be wasted.
_READ_AHEAD_BYTES = 2**16


@dataclasses.dataclass(frozen=True)
class SourceFile:
    path: PurePosixPath  # Inside an archive, the archive's own path comes first.
    stamp: str  # The size, a space, and something that changes when the content does.
    read: Callable[[], bytes]
    archive: PurePosixPath | None = None

    def __str__(self) -> str:
        return str(self.path)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and tools leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def walk(root: Path) -> Iterator[Path]:
    """Every visible file under `root`, in natural order. Links are followed, but not round in circles."""

    def visit(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        if not path.is_dir():
            yield path
        elif path.resolve() not in ancestors:
            for child in sorted(path.iterdir(), key=lambda child: natural_order(child.name)):
                if not is_clutter(child.name):
                    yield from visit(child, (*ancestors, path.resolve()))

    return visit(root, ())


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts IMG_2 before IMG_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def absolute(path: epath.PathLike) -> epath.Path:
    # Not resolve(), which would rename linked folders.
    return storage_path(path) if is_remote(path) else epath.Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def list_files(root: epath.PathLike) -> Iterator[SourceFile]:
    """All that is under `root`, with zip archives opened. Nothing, if it does not exist."""
    return _list_bucket(absolute(root)) if is_remote(root) else _list_disk(Path(absolute(root)))


def _list_disk(root: Path) -> Iterator[SourceFile]:
    for path in walk(root) if root.exists() else ():
        if path.suffix.lower() == ".zip":
            yield from _list_archive(PurePosixPath(path.as_posix()), path)
        elif path.is_file():
            stat = path.stat()
            yield SourceFile(PurePosixPath(path.as_posix()), f"{stat.st_size} {stat.st_mtime_ns}", path.read_bytes)


def _list_bucket(root: epath.Path) -> Iterator[SourceFile]:
    """One listing gives every file's size and checksum, where `walk` would make requests for each."""
    import fsspec

    bucket = fsspec.filesystem("gcs")
    found = bucket.find(os.fspath(root), detail=True)
    for name in sorted(found, key=lambda name: [natural_order(part) for part in name.split("/")]):
        path, details = epath.Path(f"gs://{name}"), found[name]
        if name.endswith("/") or any(map(is_clutter, path.relative_to(root).parts)):
            continue
        if path.suffix.lower() == ".zip":
            yield from _list_archive(path, bucket.open(name, block_size=_READ_AHEAD_BYTES, cache_type="readahead"))
        else:
            yield SourceFile(path, f"{details['size']} {details['crc32c']}", functools.partial(bucket.cat_file, name))


def _list_archive(path: PurePosixPath, file: Path | IO[bytes]) -> Iterator[SourceFile]:
    def read(member: zipfile.ZipInfo) -> bytes:
        try:
            return archive.read(member)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
            raise InputError(f"{path} is damaged at {member.filename}. Download it again.") from error
        except RuntimeError as error:
            method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
            cause = f"is compressed with {method}" if isinstance(error, NotImplementedError) else "has a password"
            raise InputError(f"{path} {cause}, and cannot be read as it is. Unpack it, or zip it anew.") from error

    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        if isinstance(error.__context__, OSError):  # zipfile reports a failed read as a bad archive.
            raise StorageError.at(path, error.__context__) from error
        raise InputError(f"{path} is not a complete zip archive. Download it again.") from error
    for member in archive.infolist():
        name = member.filename
        if not name.isascii() and not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so.
            name = decode_text(name.encode("cp437", "replace"), legacy="cp437") or name
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        if not member.is_dir() and not any(map(is_clutter, parts)):
            stamp = f"{member.file_size} {member.CRC}"
            yield SourceFile(path.joinpath(*parts), stamp, functools.partial(read, member), path)


def without_unpacked_archives(files: Sequence[SourceFile]) -> tuple[list[SourceFile], list[PurePosixPath]]:
    """Leaves out each archive that has been unpacked, since it is the unpacked files that people edit. Names those too.

    It has been if most of its images, or of its files if it has no images, are also there with the same name and size.
    """

    def name_and_size(file: SourceFile) -> tuple[str, str]:
        return unicodedata.normalize("NFC", file.path.name), file.stamp.partition(" ")[0]

    loose, members = {name_and_size(file) for file in files if not file.archive}, collections.defaultdict(list)
    for file in files:
        if file.archive:
            members[file.archive].append(file)
    unpacked = []
    for archive, own in members.items():
        compared = [file for file in own if file.path.suffix.lower() in IMAGE_SUFFIXES] or own
        if 2 * sum(name_and_size(file) in loose for file in compared) > len(compared):
            unpacked.append(archive)
    return [file for file in files if file.archive not in unpacked], unpacked


def matching(files: Iterable[SourceFile], pattern: str) -> dict[str, SourceFile]:
    """The files whose paths end in `pattern`, by its one group. An unpacked file wins over its zipped copy."""
    found: dict[str, SourceFile] = {}
    for file in sorted(files, key=lambda file: bool(file.archive)):
        if match := re.search(f"/{pattern}$", str(file), re.IGNORECASE):
            first = found.setdefault(match[1], file)
            if first is not file and bool(first.archive) == bool(file.archive):
                raise InputError(f"There are two copies of the data, {first} and {file}. Give the path of one.")
    return dict(sorted(found.items(), key=lambda item: natural_order(item[0])))
