"""The policy as C99 in float32: a source file and its header, with no allocation."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from protorefine.agents.export import c_text, float32
from protorefine.agents.export.blueprint import Blueprint
from protorefine.agents.export.scorers import Layers, Nearest
from protorefine.agents.export.templates import Template
from protorefine.control.policy import PrototypeLayer
from protorefine.maths.neighbours import TIE

_FILTERS = {name: getattr(c_text, name) for name in ("number", "floats", "packed", "string")}
_HEADER, _SOURCE = Template("policy.h.j2", _FILTERS), Template("policy.c.j2", _FILTERS)


class _Layer(NamedTuple):
    """Features are never stored. Each is added at once to the sums that read it.

    The sums are the place in each layer, in turn, and then the scores.
    """

    start: int  # of this layer's place among the sums
    end: int
    centres: np.ndarray | None  # (P, end - start), or None for cosines
    weights: np.ndarray  # (P, sums - end)


def render(plan: Blueprint, path: Path) -> dict[Path, bytes]:
    """The header and the source. They take masks for all finite actions."""
    if path.stem.lower() == "math":
        raise ValueError(f"The header of '{path}' would hide <math.h>. Choose another name.")
    float32.require(plan, "The C file", "export to .py")
    header_path, name = path.with_suffix(".h"), c_text.identifier(path.stem)
    shared = {"plan": plan, "name": name, "NAME": name.upper()}
    # The source checks this number, so that it never compiles with another policy's header.
    fingerprint = zlib.crc32(_HEADER.filled(fingerprint=0, **shared).encode())
    header = _HEADER.filled(fingerprint=fingerprint, **shared)
    included = c_text.can_be_included(header_path.name)
    source = _SOURCE.filled(
        fingerprint=fingerprint,
        header=f'#include "{header_path.name}"' if included else header.rstrip(),
        **shared,
        **_inputs(plan),
        **_memory(plan),
        **_scorer(plan),
        **_amounts(plan),
    )
    return {header_path: header.encode(), path: source.encode()}


def _inputs(plan: Blueprint) -> dict[str, Any]:
    """For each input: its least, most and usual value, whether it is whole, and if a label."""
    size, limits, whole = plan.observing.size, plan.observed_limits, plan.observing.whole
    usual = np.where(whole, plan.usual[:size].round(), plan.usual[:size])
    usual = usual.clip(-float32.LARGEST, float32.LARGEST)
    rules = {"observed": list(zip(*limits, usual, whole, np.isfinite(limits[0]), strict=True))}
    if plan.band:
        parts = plan.acting.parts
        low, high, labels = parts.low.copy(), parts.high.copy(), ~parts.boxed
        if not plan.acting.count:
            amounts = float32.inward(plan.amounts)
            low[amounts.columns], high[amounts.columns] = amounts.low, amounts.high
        usual = plan.acting.values(plan.usual[None, size : plan.inputs])[0].clip(low, high)
        rules["given"] = list(zip(low, high, usual, parts.whole, labels, strict=True))
    return rules


def _memory(plan: Blueprint) -> dict[str, Any]:
    """In C a row goes on past its window with the policy's outputs, where signals read them."""
    if not (memory := plan.memory).length:
        return {"memory": None}
    columns, (centres, prior) = memory.signals.columns, plan.centred_prior()
    columns = np.where(columns < plan.inputs, columns, columns + len(memory.entries))
    signals = _readings(columns, memory.signals.labels)
    return {"memory": memory, "signals": signals, "centres": centres, "prior": prior}


def _scorer(plan: Blueprint) -> dict[str, Any]:
    scorer = float32.rearranged(plan.scorer) if isinstance(plan.scorer, Layers) else plan.scorer
    values: dict[str, Any] = {"kind": type(scorer).__name__, "scorer": scorer}
    if isinstance(scorer, Layers | Nearest):
        values["readings"] = _readings(scorer.normaliser.columns, scorer.normaliser.labels)
    if isinstance(scorer, Nearest):
        limits = float32.raw_limits(scorer.normaliser)
        values |= {"saturation": limits, "tie": TIE, "rounding": float32.TIE}
    if isinstance(scorer, Layers):
        values["linear"], values["layers"] = _layers(scorer)
    return values


def _layers(scorer: Layers) -> tuple[np.ndarray, list[_Layer]]:
    """The weights of the constant and the linear features on all the sums, and the layers."""
    readers = [*(layer.projection for layer in scorer.basis.layers), scorer.weights]
    ends = np.cumsum([0, *(reader.shape[1] for reader in readers)]).tolist()
    layers = []
    for index, layer in enumerate(scorer.basis.layers):
        own = slice(len(readers[index]), len(readers[index + 1]))
        weights = np.hstack([reader[own] for reader in readers[index + 1 :]])
        centres = float32.centres(layer) if isinstance(layer, PrototypeLayer) else None
        layers.append(_Layer(ends[index], ends[index + 1], centres, weights))
    return np.hstack([reader[: len(readers[0])] for reader in readers]), layers


def _amounts(plan: Blueprint) -> dict[str, Any]:
    if plan.acting.count:
        return {}
    amounts = float32.inward(plan.amounts)
    return {"amounts": amounts, "reach": plan.reach(amounts) if plan.band else None}


def _readings(columns: np.ndarray, labels: np.ndarray) -> list[tuple[float, int, bool]]:
    return list(zip(np.nan_to_num(labels), columns.tolist(), ~np.isnan(labels), strict=True))
