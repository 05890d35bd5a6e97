"""What the agent shows its user of a policy, on flat observations."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.models.actions import sampled_limits

if TYPE_CHECKING:
    from protorefine.learner.fit import Controller
    from protorefine.learner.learner import Learner
    from protorefine.learner.memory import Memory

_SHOWN = 8  # A message lists at most this many actions.


class Coordinate(NamedTuple):
    """One value of an observation."""

    value: float
    nearest: float  # its value at the nearest prototype, or NaN before the first fit
    relevance: float


@dataclass(frozen=True)
class Explanation:
    """Why the agent acts as it does at one observation. It prints as a table of `coordinates`."""

    q_values: np.ndarray  # (actions,)
    prototypes: list  # the nearest first, as observations of the environment
    distances: np.ndarray  # Eq. 6, to each of those prototypes
    novelty: float  # 0 on the data, toward 1 far from it
    coordinates: dict[str, Coordinate] = field(default_factory=dict)  # by their names

    def __str__(self) -> str:
        ranked = sorted(self.coordinates.items(), key=lambda item: -item[1].relevance)
        rows = [("", *Coordinate._fields)]
        rows += [(name, f"{x:.4g}", f"{near:.4g}", f"{r:.2f}") for name, (x, near, r) in ranked]
        width = max(len(name) for name, *_ in rows)
        lines = [name.ljust(width) + "".join(c.rjust(12) for c in cells) for name, *cells in rows]
        return "\n".join([*lines, f"Novelty: {self.novelty:.2f}"])


def q_values(
    learner: "Learner", observations: np.ndarray, actions: np.ndarray | None = None
) -> np.ndarray:
    """As `Controller.q_values`, and 0 before the first fit."""
    if learner.controller is None:
        return np.zeros((len(observations), len(learner.actions) if actions is None else 1))
    wide, lookahead = learner.memory.recall(observations), learner.config.settings.lookahead
    return learner.controller.q_values(wide, actions, lookahead)


def policy_value(
    learner: "Learner",
    acting: ActionCodec,
    act: Callable[[np.ndarray], np.ndarray],
    observations: np.ndarray,
) -> np.ndarray:
    """As `Controller.value_of`, with a refusal in the user's terms. `act` reads wide rows."""
    from protorefine.control import coverage  # This imports Numba.

    assert learner.controller is not None
    if (log := learner.report and learner.report.log) and log.doubt and log.step < 1:
        raise ValueError(
            f"The samples cannot tell any policy's value: {log.doubt}. The actions may answer "
            "something that is not logged. Log that too, or evaluate in the environment."
        )
    actions, continuous = learner.buffer.samples.actions, learner.actions.continuous
    try:
        return learner.controller.value_of(
            act,
            learner.memory.recall(observations),
            sampled_limits(actions) if continuous else None,
        )
    except coverage.NotCovered as refusal:
        gaps = refusal.gaps
    if continuous:
        own = acting.values(actions)
        low, high = (_shown(pick(own, axis=0)[None]) for pick in (np.min, np.max))
        sampled = f"The samples' actions range from {low} to {high}."
    else:
        never = learner.actions.grid[~np.isin(learner.actions.grid, actions)]
        shown = _shown(acting.values(never))
        sampled = f"Never tried in any state: action {shown}." if len(never) else ""
    worst = int(gaps.sum(axis=1).argmax())
    cause = {
        coverage.UNTRIED: "follows an action unlike any in the samples",
        coverage.UNSEEN: "depends on states unlike any in the samples",
        coverage.UNTRIED_THERE: "depends on actions that the samples never show in those states",
    }[int(gaps[worst].argmax())]
    where = f" from the observation at index {worst}" if len(gaps) > 1 else ""
    raise ValueError(
        f"The samples cannot tell this policy's value: {min(gaps[worst].sum(), 1):.0%} of its "
        f"return{where} {cause}. {sampled}".rstrip()
        + " Add samples of this policy, or evaluate it in the environment."
    )


def explain(learner: "Learner", observing: ObservationCodec, row: np.ndarray) -> Explanation:
    """In the user's terms. A row begins with the flat observation."""
    found, controller, size = _explain(learner, row), learner.controller, observing.size
    nearest = found.prototypes[0] if found.prototypes else np.full(size, np.nan)
    relevance = controller.relevance if controller else np.ones(size)
    numbers = np.column_stack([row[:size], nearest[:size], relevance[:size]]).tolist()
    return replace(
        found,
        prototypes=[observing.decode(each[:size]) for each in found.prototypes],
        coordinates=dict(zip(observing.labels, map(Coordinate._make, numbers), strict=True)),
    )


def _explain(learner: "Learner", observation: np.ndarray) -> Explanation:
    from protorefine.maths.neighbours import build_index, nearest  # This imports Numba.

    values = q_values(learner, observation[None])[0]
    if (controller := learner.controller) is None:
        return Explanation(values, [], np.zeros(0), 1.0)
    memory = learner.memory
    observation = memory.recall(observation[None])[0]
    prototypes, distances = controller.nearest_prototypes(observation)
    order, samples = np.argsort(distances), memory.widened(learner.buffer).samples
    # A prototype may be an imagined state, and the nearest real one is easier to read.
    seen = np.vstack([samples.observations, samples.next_observations])
    rows = nearest(build_index(controller.embed(seen)), controller.embed(prototypes[order]), 1)[0]
    real = list(memory.own(seen[rows[:, 0]]))
    return Explanation(values, real, distances[order], controller.novelty(observation))


def features(
    controller: "Controller | None", memory: "Memory", observations: np.ndarray
) -> np.ndarray:
    if controller is None:
        return np.zeros((len(observations), 0))
    return controller.features(memory.recall(observations))


def _shown(actions: np.ndarray) -> str:
    """The first few of these actions' numbers."""
    own = actions[:_SHOWN]
    texts = (", ".join(f"{part:.3g}" for part in action) for action in own)
    more = ", ..." if len(actions) > _SHOWN else ""
    return ", ".join(text if own.shape[1] == 1 else f"({text})" for text in texts) + more
