"""The policy as one Python module that needs only NumPy: code first, then plain numbers."""

import json
import os
import pprint
import runpy
import textwrap
from collections.abc import Callable
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from gymnasium import spaces

from protorefine import __version__
from protorefine.agents.export.scorers import Scorer, Table
from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.observations import ObservationCodec, bounds
from protorefine.data.arrays import leaves
from protorefine.files import PathLike
from protorefine.learner.memory import Memory
from protorefine.maths.neighbours import TIE

_DIGITS = 11  # of fitted weights: all 17 would add half to the file and nothing to a float32 action
_WIDTH = 100


def render(
    scorer: Scorer, memory: Memory, observing: ObservationCodec, acting: ActionCodec, masked: bool
) -> bytes:
    """The module takes masks for all finite actions, whether or not `masked` asks for it."""
    jinja = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters |= {"exact": _written, "fitted": lambda numbers: _written(numbers, _DIGITS)}
    template = resources.files(__package__).joinpath("policy.py.j2").read_text(encoding="utf-8")
    space, (low, high) = acting.space, bounds(acting.space)
    source = jinja.from_string(template).render(
        version=__version__,
        kind=type(scorer).__name__,
        scorer=scorer,
        memory=memory if memory.length else None,
        flagged=not isinstance(scorer, Table) and not np.isnan(scorer.normaliser.labels).all(),
        tie=TIE,
        # The keys of a Dict are the only text of the user's, and stand only in this literal.
        shapes=pprint.pformat(_shapes(observing.space), width=_WIDTH - 10, sort_dicts=False),
        nested=isinstance(observing.space, spaces.Dict | spaces.Tuple),
        size=observing.size,
        whole=_whole_numbers(observing),
        actions=acting.decode(np.arange(acting.count)) if acting.count else None,
        action_shape=tuple(map(int, space.shape)),
        action_type=np.dtype(space.dtype),
        action_low=low,
        action_high=high,
        action_counts=[int(count) for count in high - low + 1],
        bits=isinstance(space, spaces.MultiBinary),
    )
    return source.encode()


def load(path: PathLike, observing: ObservationCodec, acting: ActionCodec) -> Callable[..., Any]:
    """The file's `predict_with_state`, from its source so that no stale bytecode can stand in."""
    return runpy.run_path(os.path.abspath(path))["predict_with_state"]


def _shapes(space: Any) -> Any:
    """The space's dicts and tuples, around each array's shape as a list."""
    if isinstance(space, spaces.Dict):
        # Through JSON, a key such as a NumPy string or an enum's member becomes a plain one.
        return {json.loads(json.dumps(key)): _shapes(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_shapes, space.spaces))
    return list(map(int, space.shape))


def _whole_numbers(observing: ObservationCodec) -> np.ndarray:
    """(n, 3) each column that must be whole, and its limits. As for the agent, a Box has none."""
    parts = [part for _, part in leaves(observing.space)]
    boxed = np.hstack([np.full(p.shape, isinstance(p, spaces.Box)).ravel() for p in parts])
    limits = np.where(boxed, [[-np.inf], [np.inf]], [observing.low, observing.high])
    return np.column_stack([np.arange(observing.size), *limits])[observing.whole]


def _written(numbers: np.ndarray, digits: int | None = None) -> str:
    """A call of the module's `_array`. Python reads text far faster than a long literal."""

    def word(number: float) -> str:
        return f"{number:.{digits}g}" if digits else repr(number).removesuffix(".0")

    shape = ", ".join(map(str, numbers.shape))
    rows = np.atleast_2d(numbers.astype(float))
    lines = [" ".join(map(word, row.ravel().tolist())) for row in rows]
    if len(lines) == 1 and len(lines[0]) < _WIDTH - 30:
        return f'_array("{lines[0]}", {shape})'
    indent = "  " * (numbers.ndim > 1)
    wrapped = (
        textwrap.fill(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
        for line in lines
    )
    return '_array("""\n{}\n""", {})'.format("\n".join(wrapped), shape)
