"""The names that users give to an observation's values."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any

MAX_LENGTH = 200


def checked_names(names: Any, count: int) -> tuple[str, ...]:
    """`count` different lines of text."""
    if isinstance(names, str | bytes | Mapping | Set) or not isinstance(names, Iterable):
        raise ValueError(
            f"observation_names must be a list with a name for each of the {count} values of an "
            f"observation, not {names!r:.80}."
        )
    names = list(names)
    if len(names) != count:
        raise ValueError(
            f"observation_names has {len(names)} names, and an observation has {count} values. "
            "Give one for each, with the parts of a Dict or Tuple in the space's order."
        )
    for name in names:
        if not is_name(name):
            raise ValueError(
                f"Each of observation_names must be one line of at most {MAX_LENGTH} characters, "
                f"not {name!r:.80}."
            )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"observation_names has {repeated[0]!r} twice. Give each its own name.")
    return tuple(map(str, names))


def is_name(name: Any) -> bool:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_LENGTH:
        return False
    return all(unicodedata.category(char) not in ("Cc", "Cs", "Zl", "Zp") for char in name)
