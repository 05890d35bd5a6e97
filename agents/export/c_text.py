"""Numbers and users' text as C source. Text never becomes code."""

import re
import textwrap
from typing import Any

import numpy as np

from protorefine.agents.export.float32 import LARGEST

_WIDTH = 100
_WHOLE_TYPES = {
    "unsigned char": (0, 255),
    "signed char": (-127, 127),
    "unsigned short": (0, 65535),
    "short": (-32767, 32767),
}


def number(value: float) -> str:
    """The shortest literal of the nearest float32. Infinity, which is no limit, is the largest."""
    if not (np.isinf(value) or abs(value) <= LARGEST):
        raise ValueError(f"This policy holds the number {value:g}, which is not a float32.")
    single = np.float32(min(max(value, -LARGEST), LARGEST))
    # Some compilers warn of subnormal numbers, and some processors read them as 0.
    return f"{single if abs(single) >= np.finfo(np.float32).tiny else 0.0!s}f"


def floats(numbers: Any, name: str) -> str:
    """The definition of a constant array."""
    return _array("float", name, np.vectorize(number, [object])(np.asarray(numbers, float)))


def packed(numbers: Any, name: str) -> str:
    """As `floats`, but in the smallest type that holds the numbers exactly."""
    numbers = np.asarray(numbers, float)
    if (numbers == numbers.round()).all():
        for kind, (least, most) in _WHOLE_TYPES.items():
            if least <= numbers.min() and numbers.max() <= most:
                return _array(kind, name, numbers.astype(int).astype(str))
    return floats(numbers, name)


def string(text: str) -> str:
    """A literal of the text's UTF-8. A question mark is escaped too, as it may start a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    data = text.encode(errors="backslashreplace")
    return '"{}"'.format("".join(chr(b) if b in plain else f"\\{b:03o}" for b in data))


def identifier(stem: str) -> str:
    """What the names in a file start with. Letters outside ASCII are kept, as their code points."""
    spelt = (f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in stem)
    name = "_".join(re.findall("[A-Za-z0-9]+", "".join(spelt)))
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def can_be_included(name: str) -> bool:
    """An #include has no escapes, so only some names of files can stand in one."""
    return bool(re.fullmatch(r"[\w .,+=()@-]+", name, re.ASCII))


def _array(kind: str, name: str, words: np.ndarray) -> str:
    start = f"static const {kind} {name}{''.join(f'[{size}]' for size in words.shape)} = {{"
    items = list(words) if words.ndim == 1 else [f"{{{', '.join(row)}}}" for row in words]
    if len(line := f"{start}{', '.join(items)}}};") <= _WIDTH:
        return line
    lines = [", ".join(items)] if words.ndim == 1 else items
    wrapper = textwrap.TextWrapper(_WIDTH, " " * 4, " " * (3 + words.ndim), break_on_hyphens=False)
    return "\n".join([start, *(wrapper.fill(f"{line},") for line in lines), "};"])
