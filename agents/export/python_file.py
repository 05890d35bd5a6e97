"""The policy as one Python module that needs only NumPy: code first, then plain numbers."""

import json
import pprint
import textwrap
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from protorefine.agents.export.blueprint import Blueprint
from protorefine.agents.export.scorers import Table
from protorefine.agents.export.templates import Template
from protorefine.maths.neighbours import TIE

_DIGITS = 11  # of fitted weights: all 17 would add half to the file and nothing to a float32 action
_WIDTH = 100


def render(plan: Blueprint) -> bytes:
    """The module takes masks for all finite actions."""
    scorer, observing = plan.scorer, plan.observing
    arrays = [part for _, part in plan.acting.parts.arrays]
    source = _MODULE.filled(
        plan=plan,
        kind=type(scorer).__name__,
        scorer=scorer,
        memory=plan.memory if plan.memory.length else None,
        flagged=not isinstance(scorer, Table) and not np.isnan(scorer.normaliser.labels).all(),
        tie=TIE,
        shapes=_shapes(observing.space),
        nested=isinstance(observing.space, spaces.Dict | spaces.Tuple),
        # For each column that must be whole: its number and its limits.
        whole=np.column_stack([np.arange(observing.size), *plan.observed_limits])[observing.whole],
        action_shapes=_shapes(plan.acting.space),
        action_types=[part.dtype.name for part in arrays],
        bits=[isinstance(part, spaces.MultiBinary) for part in arrays],
    )
    return source.encode()


def _shapes(space: Any) -> Any:
    """The space's dicts and tuples, around each array's shape as a list."""
    if isinstance(space, spaces.Dict):
        # Through JSON, a key such as a NumPy string or an enum's member becomes a plain one.
        return {json.loads(json.dumps(key)): _shapes(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_shapes, space.spaces))
    return list(map(int, space.shape))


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


_MODULE = Template(
    "policy.py.j2",
    {
        "exact": _written,
        "fitted": partial(_written, digits=_DIGITS),
        # Names and the keys of a Dict are the only text of the user's, and stand only in these.
        "literal": partial(pprint.pformat, width=_WIDTH - 15, sort_dicts=False, compact=True),
    },
)
