"""Every array of the current format. A change here needs a new format once this one is released.

The spaces fix the sizes d (observation), k (action), A (actions in the grid), c (an action's code)
and `columns` (of the actor). S counts model states, D standardised coordinates and K features.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from protorefine.agents.checkpoint.schema import (
    Array,
    Entry,
    Given,
    OneOf,
    Record,
    Series,
    Word,
    between,
    indices,
    require,
)
from protorefine.agents.checkpoint.upgrade import Format1Policy
from protorefine.agents.goals.method import goals_of
from protorefine.agents.settings import BASES
from protorefine.control.features import Features, FourierLayer, PrototypeLayer
from protorefine.control.finite.policy import FinitePolicy, Scales
from protorefine.control.linear import Linear
from protorefine.control.policy import RolloutPolicy
from protorefine.control.protocols import Request
from protorefine.control.rollouts import Bounds
from protorefine.data.samples import Samples
from protorefine.maths.refinement.layers import Prototypes
from protorefine.models.coordinates import Coordinates
from protorefine.models.counts.model import CountModel
from protorefine.models.goals.model import Aim, GoalModel
from protorefine.models.goals.payoff import Payoff
from protorefine.models.kernel.dynamics.endings import Ending
from protorefine.models.kernel.dynamics.forecast import Dynamics, Regime
from protorefine.models.kernel.dynamics.sharp import Sharp
from protorefine.models.kernel.dynamics.switches import Switches
from protorefine.models.kernel.model import KernelModel
from protorefine.models.kernel.regression import Smoother
from protorefine.models.network.model import Ensemble, NetworkModel, Networks
from protorefine.models.network.walls import Walls
from protorefine.models.support import Support

SAMPLES = Record(
    Samples,
    observations=Array("float n d"),
    actions=Array("float n k"),
    rewards=Array("float n"),
    next_observations=Array("float n d"),
    terminated=Array("bool n"),
    truncated=Array("bool n"),
    starts=Array("bool n"),
    masks=Array("bool n m"),
    next_masks=Array("bool n m"),
)
_GAMMA = Array("float", lambda gamma, _: 0 <= gamma < 1)
_POSITIVE = Array("float D", lambda sizes, _: np.isfinite(sizes) & (sizes > 0))
_ALLOWED = Array("bool S A", lambda allowed, _: allowed.any(axis=1))


def _counts(**parts: object) -> CountModel:
    model = CountModel(**parts)  # type: ignore[arg-type]
    (pairs, reached), visits = model.edges.T, model.visits
    require("visits", len(visits) == model.allowed.size)
    require("edges", (np.diff(pairs) >= 0).all() and (reached < len(model.allowed)).all())
    require("chances", (np.bincount(pairs, model.chances) <= 1 + 1e-9).all())
    return model


_COUNTS = Record(
    _counts,
    layout=Given("layout"),
    observations=Array("float S d"),
    allowed=_ALLOWED,
    visits=between("int pairs", 0, np.inf),
    rewards=Array("float pairs"),
    edges=indices("int edges 2", "pairs"),
    chances=between("float edges", 0, 1),
    risks=between("float pairs", 0, 1),
)


def _smoother(inputs: str, outputs: str = "1") -> Record:
    return Record(
        Smoother,
        projection=Array(f"float {inputs} _rank"),
        centres=Array("float _rank _centres"),
        weights=Array(f"float 1+{inputs}+_centres {outputs}"),
    )


_ENDING = Record(
    Ending, log_odds=_smoother("D+c+D"), reward=_smoother("D+c+D"), limits=Array("float 2")
)
_REGIME = Record(
    Regime,
    motion=_smoother("D+c", "D+1"),
    switching=_smoother("D+c", "switches"),
    limits=Array("float 2"),
    ending=_ENDING,
    sharp=OneOf(
        lambda _: "fit",
        fit=Record(Sharp, smoother=_smoother("D+c+D"), corrections=Array("float 2")),
    ),
)
_CONTINUOUS: dict[str, Entry] = {
    "layout": Given("layout"),
    "coordinates": Record(
        Coordinates,
        sources=indices("int D", "d"),
        labels=Array("float D", lambda labels, _: ~np.isinf(labels)),
        mean=Array("float D"),
        scale=_POSITIVE,
        low=Array("float D"),
        high=Array("float D"),
        example=Array("float d"),
    ),
    "support": Record(
        Support,
        layout=Given("layout"),
        metric=Array("float D R"),
        points=Array("float N D"),
        actions=Array("float N k", lambda x, sizes: (x >= -1) & (x <= max(sizes["A"] - 1, 1))),
        masks=Array("bool N _masks", lambda masks, sizes: masks.shape[1] in (0, sizes["A"])),
    ),
    "action_limits": between("float 2 k", -1, np.inf),
    "gamma": _GAMMA,
}
_KERNEL = Record(
    KernelModel,
    **_CONTINUOUS,
    dynamics=Record(
        Dynamics,
        switches=Record(Switches, axes=indices("int switches", "D"), usual=Array("bool switches")),
        usual=_REGIME,
        unusual=_REGIME,
    ),
    misses=Array("float N D+1"),
    switched=Array("bool N switches"),
)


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


_NETWORK = Record(
    NetworkModel,
    **_CONTINUOUS,
    forfeit=between("float", 0, np.inf),
    ensemble=Record(
        Ensemble,
        motion=_networks("D+c", "D+D"),
        reward=_networks("D+c+D", "1"),
        ending=OneOf(lambda _: "networks", networks=_networks("D+c+D", "2")),
        walls=Record(Walls, places=Array("float 2 D"), widths=_POSITIVE),
        flags=Array("bool D"),
        mean=Array("float D+1"),
        scale=Array("float D+1"),
        units=_POSITIVE,
        noise=Array("float D"),
        usual_spread=Array("float", lambda spread, _: 0 < spread < np.inf),
        limits=Array("float 2 D+1"),
        last_rewards=Array("float 2"),
    ),
)
_LAYER = OneOf(
    lambda layer: "prototypes" if len(layer.prototypes) else "fourier",
    prototypes=Record(
        PrototypeLayer,
        projection=Array("float _before _rank"),
        lifted=Array("float _rank+1 _count"),
        prototypes=Array("float _count d"),
    ),
    fourier=Record(
        FourierLayer, projection=Array("float _before _count"), prototypes=Array("float 0 d")
    ),
)


def _rollout_policy(model: Any, linear: dict[str, Any], **parts: Any) -> RolloutPolicy:
    require("metric", len(linear["basis"].metric) == len(model.metric))
    size = first = 1 + linear["basis"].metric.shape[1]
    for layer in linear["basis"].layers:
        require("layers", layer is not None and len(layer.projection) == size)
        size += len(layer.prototypes) or layer.projection.shape[1]
    require("weights", len(linear["weights"]) == size > first)
    return RolloutPolicy(model, Linear(model.coordinates, **linear, actions=model.actions), **parts)


_ROLLOUTS: dict[str, Entry] = {
    "linear": Record(
        dict,
        basis=Record(Features, metric=Array("float _width _read"), layers=Series(_LAYER)),
        weights=Array("float K 1+columns"),
    ),
    "latest": OneOf(lambda _: "weights", weights=Array("float K 1+columns")),
    "bounds": Record(Bounds, least=Array("float"), most=Array("float"), floor=Array("float")),
    "depth": between("int", 0, 100),
    "reach": between("float", 0, 1),
    "request": Record(
        Request,
        gamma=_GAMMA,
        basis=Word(BASES),
        learn_metric=Array("bool"),
        n_prototypes=between("int", 2, 1024),
        max_states=between("int", 16, 200_000),
    ),
}
_AIM = Record(
    Aim,
    achieved=indices("int G", "d"),
    desired=indices("int G", "d"),
    scale=Array("float G", _POSITIVE.valid),
    examples=Array("float N G"),
    level=Array("float", lambda level, _: level > -np.inf),
    payoff=Record(
        Payoff,
        projection=Array("float G+G G+G"),
        origin=Array("float G+G"),
        centres=Array("float _count G+G"),
        squared_widths=Array("float _count", _POSITIVE.valid),
        weights=Array("float _count 2"),
        offsets=Array("float 2"),
        limits=Array("float 2 2"),
    ),
)


def _with_goal(world: Record) -> Record:
    return Record(_rollout_policy, model=Record(GoalModel.of, world=world, aim=_AIM), **_ROLLOUTS)


POLICY = OneOf(
    lambda policy: policy.kind + ("_with_goal" if goals_of(policy) else ""),
    counts=Record(
        FinitePolicy,
        model=_COUNTS,
        scales=Record(
            Scales,
            gamma=_GAMMA,
            scale=Array("float"),
            floor=Array("float"),
            pessimism=between("float", 0, 1),
        ),
        values=Array("float S+1"),
        prototypes=Record(
            Prototypes,
            states=Array(
                "int _count", lambda states, sizes: (states >= 0) & (states <= sizes["S"])
            ),
            distances=Array("float S+1 _count"),
            tests=Array("float S+1 _tests"),
            profiles=Array("float _count A 1+_tests"),
            radius=Array("float"),
        ),
    ),
    kernel=Record(_rollout_policy, model=_KERNEL, **_ROLLOUTS),
    network=Record(_rollout_policy, model=_NETWORK, **_ROLLOUTS),
    kernel_with_goal=_with_goal(_KERNEL),
    network_with_goal=_with_goal(_NETWORK),
    format_1=Format1Policy,
)
