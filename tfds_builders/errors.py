"""The error for a user's mistake, which commands print without a traceback."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names it, the cause and the way out."""
