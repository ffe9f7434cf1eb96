"""The error for a user's mistake, which commands print without a traceback."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A file or setting cannot be used. The message names it, the cause and the way out.

    >>> try:
    ...     chs_jax.read_image("absent.jpg")
    ... except chs_jax.InputError as error:
    ...     print(error)
    absent.jpg: No such file or directory.
    """


@contextlib.contextmanager
def errors_about(name: object) -> Iterator[None]:
    """Puts `name` before the message of an `InputError`, which keeps its class."""
    try:
        yield
    except InputError as error:
        error.args = (f"{name}: {error}",)
        raise
