"""The fitted model in a saved file, which is only a cache.

Raise `VERSION` whenever an array here changes its name, its shape or its meaning. A file with
another version still loads: its model is estimated again from its samples when first needed. Counts
are always made again in that way, as that is quick.

Compiled loops do not check their indices, so every array is checked against this table. D counts
the coordinates of a state, N the states of the support, and c the width of an action's encoding.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from protorefine.agents.checkpoint.schema import (
    Array,
    Arrays,
    Entry,
    Given,
    OneOf,
    Record,
    Series,
    Sizes,
    between,
    indices,
    read_all,
    require,
)
from protorefine.config import Config
from protorefine.control.plan import Plan
from protorefine.data.samples import Layout
from protorefine.learner.fit import Fit
from protorefine.models.goals.model import GoalModel
from protorefine.models.goals.reward import FittedGoal
from protorefine.models.kernel.additive_reward import AdditiveReward
from protorefine.models.kernel.events import BinaryVariables, Termination
from protorefine.models.kernel.model import KernelModel, MeanModel, Mode
from protorefine.models.kernel.pursuit import Pursuit
from protorefine.models.kernel.regression import Smoother
from protorefine.models.network.model import Ensemble, NetworkModel, Networks, Thresholds
from protorefine.models.normaliser import Normaliser
from protorefine.models.support import Support
from protorefine.models.world_model import WorldModel

VERSION = 4

_POSITIVE = Array("float D", lambda sizes, _: np.isfinite(sizes) & (sizes > 0))


def _smoother(inputs: str, outputs: str = "1") -> Record:
    return Record(
        Smoother,
        projection=Array(f"float {inputs} _rank"),
        centres=Array("float _rank _centres"),
        weights=Array(f"float 1+{inputs}+_centres {outputs}"),
    )


def _possible_actions(actions: np.ndarray, sizes: Sizes) -> np.ndarray:
    """A deviation from a baseline has no bounds, since an operator may have left the band."""
    within = (actions >= -1) & (actions <= max(sizes["A"] - 1, 1))
    return np.isfinite(actions) if sizes["deviations"] else within


def _networks(inputs: str, outputs: str) -> Record:
    def build(weights: tuple, biases: tuple, skip: np.ndarray) -> Networks:
        members, width, last = skip.shape
        widths = [width, *(bias.shape[2] for bias in biases)]
        shapes = [(members, *pair) for pair in pairwise(widths)]
        require("weights", [layer.shape for layer in weights] == shapes and widths[-1] == last)
        require("biases", all(len(bias) == members > 0 for bias in biases) and len(biases) > 0)
        return Networks(weights, biases, skip)

    return Record(
        build,
        weights=Series(Array("single _members _in _out")),
        biases=Series(Array("single _members 1 _out")),
        skip=Array(f"single _members {inputs} {outputs}"),
    )


_SHARED: dict[str, Entry] = {
    "layout": Given("layout"),
    "normaliser": Record(
        Normaliser,
        columns=indices("int D", "d"),
        labels=Array("float D", lambda labels, _: ~np.isinf(labels)),
        mean=Array("float D"),
        scale=_POSITIVE,
        low=Array("float D"),
        high=Array("float D"),
        floor=Array("float D"),
        ceiling=Array("float D"),
        example=Array("float d"),
    ),
    "support": Record(
        Support,
        layout=Given("layout"),
        metric=Array("float D R"),
        states=Array("float N D"),
        actions=Array("float N k", _possible_actions),
        masks=Array("bool N _masks", lambda masks, sizes: masks.shape[1] in (0, sizes["A"])),
    ),
    "action_limits": between("float 2 k", -1, np.inf),
}
_PURSUIT = Record(
    Pursuit,
    form=Array("float 1+D+c+D 1+D+c+D"),
    directions=Array("float 1+D+c+D _both"),
    heights=Array(
        "float _curves", lambda x, sizes: np.isfinite(x) & (2 * len(x) == sizes["_both"])
    ),
)
_MODE = Record(
    Mode,
    dynamics=_smoother("D+c", "D+1"),
    binary_log_odds=_smoother("D+c", "binary"),
    limits=Array("float 2"),
    termination=Record(
        Termination,
        log_odds=_smoother("D+c+D"),
        reward=OneOf(
            lambda fit: "pursuit" if isinstance(fit, Pursuit) else "smoother",
            pursuit=_PURSUIT,
            smoother=_smoother("D+c+D"),
        ),
        limits=Array("float 2"),
    ),
    reward=OneOf(
        lambda fit: "pursuit" if isinstance(fit, Pursuit) else "additive",
        pursuit=_PURSUIT,
        additive=Record(
            AdditiveReward,
            knots=Array("float _knots D+c+D"),
            weights=Array("float 1+_knots D+c+D"),
            offset=Array("float 1"),
        ),
    ),
)
_KERNEL = Record(
    KernelModel,
    **_SHARED,
    mean=Record(
        MeanModel,
        binary=Record(BinaryVariables, axes=indices("int binary", "D"), usual=Array("bool binary")),
        usual=_MODE,
        unusual=_MODE,
    ),
    residuals=Array("float N D+1"),
    next_binary=Array("bool N binary"),
    config=Given("kernel"),
)
_NETWORK = Record(
    NetworkModel,
    **_SHARED,
    ensemble=Record(
        Ensemble,
        dynamics=_networks("D+c", "D+D"),
        reward=_networks("D+c+D", "1"),
        termination=OneOf(lambda _: "networks", networks=_networks("D+c+D", "2")),
        thresholds=Record(Thresholds, limits=Array("float 2 D"), widths=_POSITIVE),
        binary=Array("bool D"),
        mean=Array("float D+1"),
        scale=Array("float D+1"),
        change_units=_POSITIVE,
        noise=Array("single _draws D", lambda x, _: np.isfinite(x) & (len(x) > 0)),
        usual_error=Array("float", lambda error, _: 0 < error < np.inf),
        uncertainty=between("float", 0, np.inf),
        limits=Array("float 2 D+1"),
        terminal_rewards=Array("float 2"),
    ),
    estimates=Array("float 1+D d"),
    chosen_at=Array("int"),
)
_CACHE = Record(
    lambda *parts: parts,
    model=OneOf(lambda model: model.kind, kernel=_KERNEL, network=_NETWORK),
    goal_examples=OneOf(lambda _: "goals", goals=Array("float N G")),
)


def write(fit: Fit | None) -> Arrays:
    if fit is None:
        return {}
    model: Any = fit.source if isinstance(fit.source, WorldModel) else None
    world, examples = (model.world, model.examples) if fit.goal and model else (model, None)
    return _CACHE.write("cache", (world, examples))


def read(
    arrays: Arrays,
    sizes: Sizes,
    layout: Layout,
    plan: Plan,
    goal: FittedGoal | None,
    config: Config,
) -> WorldModel | None:
    known = {"c": plan.policy.actions.grid_encodings.shape[1]}
    known |= {"G": len(goal.scale)} if goal else {}
    given = {"layout": layout, "kernel": config.kernel}
    model, examples = read_all(_CACHE, "cache", arrays, sizes | known, **given)
    require("goal_examples", (examples is not None) == bool(model and goal))
    return GoalModel.of(model, goal, examples, config) if model and goal else model
