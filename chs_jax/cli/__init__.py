"""The `chs` command. Each subcommand is a module with a `run`, imported only when it is chosen."""

import contextlib
import importlib.util
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from chs_jax.allocator import keep_freed_memory
from chs_jax.cli.flags import parse_flags
from chs_jax.signals import on_signals
from chs_jax.user_code import import_named
from tfds_builders.common.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(sys.argv[1:] if argv is None else argv)
    _set_up_process(training=flags.command == "train")
    try:
        with on_signals(signal.default_int_handler):  # As an exception, SIGTERM too lets each file be closed whole.
            for name in flags.imports:
                import_named(name)
            return importlib.import_module(f"chs_jax.cli.{flags.command}").run(flags) or 0
    except BrokenPipeError:  # As with `chs predict photos | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        return 130


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with contextlib.suppress(OSError):  # A full disk or a closed pipe under the log must not end the work.
            tqdm.write(self.format(record), file=sys.stderr)


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    # When one of Orbax's requests fails, it closes its event loop, and each pending request then reports that.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _set_up_process(*, training: bool) -> None:
    # Beside a GPU or TPU the host's threads mostly decode, and are better off with glibc's own settings.
    if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        keep_freed_memory(training=training)
    # Through the environment, which JAX reads on import and in which the user's own choice wins.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "chs_jax" / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("chs_jax")
    logger.handlers, logger.propagate = [_AboveProgressBars()], False
    logger.setLevel(logging.INFO)
    # Orbax and gcsfs log a traceback for each error that they raise too.
    logging.getLogger("absl").addFilter(lambda record: record.levelno >= logging.ERROR and not record.exc_info)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    sys.unraisablehook = _report_unraisable
    warnings.filterwarnings("ignore", "Image size")  # Pillow's limit is lower than the one stated for this program.
