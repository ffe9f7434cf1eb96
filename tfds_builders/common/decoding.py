"""Turns users' bytes into text."""

import charset_normalizer


def decode_text(content: bytes, legacy: str = "cp1252") -> str | None:
    """Reads UTF-8, UTF-16 with a byte-order mark, or else the `legacy` code page. None: it is none of these."""
    found = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", legacy], threshold=float("inf"))
    return str(min(found, key=lambda match: legacy in match.encoding)) if found else None
