"""Frozen dataclasses whose fields state their own checks, as in `share: Annotated[float, FRACTION] = 0.5`."""

import dataclasses
import math
from collections.abc import Callable, Collection
from typing import Any

from tfds_builders.common.errors import InputError


@dataclasses.dataclass(frozen=True)
class Rule:
    # Completes "... must be".
    wanted: str
    holds: Callable[[Any], bool]


POSITIVE = Rule("over 0", lambda value: value is None or 0 < value < math.inf)
NOT_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)
FRACTION = Rule("from 0 to 1", lambda value: 0 <= value <= 1)
UNDER_ONE = Rule("at least 0 and under 1", lambda value: 0 <= value < 1)
SIZES = Rule("positive whole numbers", lambda sizes: all(isinstance(size, int) and size > 0 for size in sizes))


def one_of(choices: Collection[Any]) -> Rule:
    return Rule(f"one of {', '.join(map(str, choices))}", choices.__contains__)


def check_fields(settings: Any) -> None:
    """The message starts with the field's name, so that a caller can put a section's name before it."""
    for field in dataclasses.fields(settings):
        for rule in getattr(field.type, "__metadata__", ()):
            if not rule.holds(value := getattr(settings, field.name)):
                raise InputError(f"{field.name} must be {rule.wanted}, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks its fields when it is made. A subclass adds the checks that span several fields."""

    def __post_init__(self) -> None:
        check_fields(self)
