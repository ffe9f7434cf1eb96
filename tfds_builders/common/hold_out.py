"""Holds images out by their names alone, so that every seed and machine chooses the same ones."""

import hashlib
from collections.abc import Collection


def name_hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest())


def first_by_hash(names: Collection[str], count: int) -> list[str]:
    return sorted(names, key=name_hash)[:count]


def exact_tenth(names: Collection[str]) -> set[str]:
    """For a data set that never changes. It takes at least one name, and leaves at least one."""
    return set(first_by_hash(names, min(max(1, len(names) // 10), len(names) - 1)))


def tenth_of(name: str) -> int:
    """From 0 to 9, for a folder that grows: each name decides for itself, so adding images moves none."""
    return name_hash(name) % 10
