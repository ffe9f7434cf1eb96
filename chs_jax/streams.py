"""Sources of video that are not files: an address, a camera, or standard input. None is ever shown with a password."""

import dataclasses
import re
from pathlib import Path

SCHEMES = ("rtsp", "http", "https")
STANDARD_INPUT = "-"
# A user and a password, a query, and a password in the path, where some cameras expect it.
_SECRETS = (r"(?<=://).*@", r"[?#].*", r"(pass|pwd)\w*=.*")


def without_secrets(text: str) -> str:
    """Each pattern is matched on the whole text, since a password may hold the characters that end another."""
    found = [re.search(pattern, text, re.IGNORECASE | re.DOTALL) for pattern in _SECRETS if "://" in text]
    hidden = {index for match in found if match for index in range(*match.span())}
    return "".join(character for index, character in enumerate(text) if index not in hidden)


@dataclasses.dataclass(frozen=True, repr=False)
class Stream:
    address: str

    @property
    def is_camera(self) -> bool:
        return bool(re.fullmatch(r"/dev/(video\d+|v4l/.+)", self.address))

    def __repr__(self) -> str:
        return without_secrets(self.address)


Source = Path | Stream
