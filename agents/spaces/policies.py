"""Functions of observations, carried between users' values and the learner's flat rows."""

import warnings
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from protorefine.agents.runner.baseline import Baseline, Episode
from protorefine.agents.spaces.actions import ActionCodec, given_masks
from protorefine.agents.spaces.codec import AgentCodec, row_mask
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.data.arrays import take

if TYPE_CHECKING:
    from protorefine.learner.memory import Memory

FlatFunction = Callable[[np.ndarray], np.ndarray]
_DROPPED = 8  # A warning comes at this many calls in a row without a state.


@dataclass(frozen=True)
class ObservationFunction:
    """A function of flat rows that takes one real observation or a batch, and answers alike."""

    observing: ObservationCodec | AgentCodec
    function: FlatFunction

    def __call__(self, observation: Any) -> Any:
        rows, batched = self.observing.encode(observation)
        values = self.function(rows)
        return values if batched else values[0]


@dataclass(frozen=True, eq=False)
class BaselineState:
    """`predict`'s state where the baseline has one. Each call moves the baseline's on in place."""

    memory: np.ndarray | None
    episodes: list[Episode]


class Predictor:
    """SB3's `predict` for flat policies. It says once if its caller keeps dropping the state."""

    def __init__(self, codec: AgentCodec) -> None:
        self._codec, self._warned = codec, False
        self._unreturned: deque[weakref.ref[Any]] = deque(maxlen=_DROPPED)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._codec,)  # Weak references cannot be copied.

    def __call__(
        self,
        act: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
        memory: "Memory",
        observation: Any,
        state: Any,
        episode_start: Any,
        action_masks: Any,
    ) -> tuple[Any, Any]:
        """The action for one real observation or the actions for a batch, and the next state."""
        codec, stateless = self._codec, state is None and episode_start is None
        rows, batched = codec.observing.encode(observation)
        count, episodes, baseline = len(rows), [], None
        masks = None if action_masks is None else given_masks(codec.acting, action_masks, count)
        kept, state = (
            (state.episodes, state.memory) if isinstance(state, BaselineState) else (None, state)
        )
        if memory.length:
            state = _given_state(memory, state, episode_start, count)
        if codec.baseline:
            episodes = _episodes(codec.baseline, kept, _starts(episode_start, count))
            answers = [each(rows[row], row_mask(masks, row)) for row, each in enumerate(episodes)]
            baseline = np.reshape(answers, (count, codec.acting.parts.size))
        seen = codec.seen(rows, baseline)
        outputs = act(wide := memory.recall(seen.rows, state), masks)
        after: Any = memory.state_after(wide, outputs) if memory.length else None
        if any(each.remembers for each in episodes):
            after = BaselineState(after, episodes)
        if after is not None:
            self._watch(after, memory, stateless)
        actions = codec.decision(seen, outputs).actions
        return actions if batched else take(actions, 0), after

    def _watch(self, after: Any, memory: "Memory", stateless: bool) -> None:
        """A first call has no state either, so only states that nobody has kept count."""
        if not stateless or self._warned:
            self._unreturned.clear()
            return
        self._unreturned.append(weakref.ref(after))
        if len(self._unreturned) == _DROPPED and self._unreturned[0]() is None:
            self._warned = True
            has = f"a memory of {memory.length} step{'s' * (memory.length > 1)}"
            gain = "allow for what one observation hides, such as a speed or an action under way"
            if isinstance(after, BaselineState):
                has, gain = "a baseline that remembers", "keep what that holds, such as an integral"
            warnings.warn(
                f"This policy has {has}, but predict is called without its state, so it acts as "
                f"if each step were an episode's first. With the state it can {gain}: action, "
                "state = predict(observation, state=state), with state=None at each episode's "
                "start.",
                stacklevel=4,
            )


def _starts(episode_start: Any, count: int) -> np.ndarray:
    """(count,) checked."""
    starts = np.asarray(False if episode_start is None else episode_start)
    if starts.dtype.kind not in "biuf" or starts.size not in (1, count):
        raise ValueError(
            f"episode_start must be True or False for each of the {count} observations, not "
            f"{episode_start!r:.80}."
        )
    return np.broadcast_to(starts.ravel() != 0, count)


def _episodes(baseline: Baseline, kept: list[Episode] | None, starts: np.ndarray) -> list[Episode]:
    if kept is not None and len(kept) != len(starts):
        raise ValueError(
            f"state is that of {len(kept)} observations, and {len(starts)} were given. Pass what "
            "predict last returned for these, or None."
        )
    return [
        baseline.start(alone=len(starts) == 1) if kept is None or start else kept[row]
        for row, start in enumerate(starts.tolist())
    ]


def _given_state(memory: "Memory", state: Any, episode_start: Any, count: int) -> np.ndarray | None:
    """The checked state, with zeros for episodes that start. It may be of an earlier fit."""
    starts = _starts(episode_start, count)
    if state is None:
        return None
    header = len(memory.depths)
    try:
        rows = np.array(state, float, ndmin=2)
    except (TypeError, ValueError):
        rows = np.zeros((0, 0))
    shaped = rows.ndim == 2 and len(rows) == count and rows.shape[1] > header
    # Each row starts with zeros, or with depths that add up to the rest of its width.
    sums = set(rows[:, :header].sum(axis=1).flat)
    if not (shaped and sums <= {0, rows.shape[1] - header} and np.isfinite(rows).all()):
        raise ValueError(
            f"state must be None, or what predict last returned for these {count} observations: "
            f"an array of shape {(count, memory.state_size)}, not {state!r:.80}."
        )
    return rows * ~starts[:, None]


def flat_policy(policy: Any, observing: ObservationCodec, acting: ActionCodec) -> FlatFunction:
    """From an object with SB3's `predict`, or a function of one observation."""
    if not hasattr(policy, "predict") and not callable(policy):
        raise ValueError(
            "policy must have SB3's predict, or be a function from one observation to an action, "
            f"not {policy!r:.80}."
        )

    def act(rows: np.ndarray) -> np.ndarray:
        if hasattr(policy, "predict"):
            actions = policy.predict(observing.decode(rows), deterministic=True)[0]
        else:
            actions = [policy(observing.decode(row)) for row in rows]
        try:
            return acting.encode(actions).reshape(len(rows), max(acting.dimensions, 1))
        except (TypeError, ValueError) as error:
            raise ValueError(f"The policy did not give one valid action each. {error}") from error

    return act
