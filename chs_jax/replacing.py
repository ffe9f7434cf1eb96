"""The one way in which a file is replaced: it is whole and old, or whole and new, wherever the process stops."""

import contextlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)


@contextlib.contextmanager
def replacing(path: Path, *, keep_unfinished: bool = False) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` when the block ends. If none is written, `path` stays.

    After an error the draft is deleted. With `keep_unfinished` it is kept, under another name if `path` exists. So
    is the draft of an earlier process that was killed, which may hold days of a camera's counts.
    """
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        yield path
        return
    path = path.resolve()  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.fsdecode(os.fsencode(path.name)[-240:])}.partial")
    if keep_unfinished and draft.exists():
        log.warning("What an earlier command left unfinished is in %s", draft.replace(_unfinished_name(path)))
    draft.unlink(missing_ok=True)
    try:
        yield draft
        if draft.exists():
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except BaseException:
        if keep_unfinished and draft.exists():
            free = _unfinished_name(path) if path.exists() else path
            log.warning("The results so far are in %s", draft.replace(free))
        raise
    finally:
        draft.unlink(missing_ok=True)


def _unfinished_name(path: Path) -> Path:
    names = (path.with_name(f"unfinished-{number}-{path.name}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
