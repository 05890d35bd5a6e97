"""The user's own controller, called one observation at a time."""

import inspect
import warnings
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.data.spaces import ARRAY_SPACES


class Absent:
    """Stands for the baseline of an agent that was loaded without it."""

    def __call__(self, observation: Any) -> Any:
        raise ValueError(
            "This agent acts beside a baseline, and files hold no code. Give it again: "
            "PrototypeLSPI.load(path, baseline=...), or --baseline on the command line."
        )


class Baseline:
    """A function or an object with SB3's `predict`. It has a state if it has a `reset`.

    Training calls the user's own object. All other episodes get a deep copy each, if there can be
    one, and otherwise borrow that object.

    Attributes:
        reserved: The user's loop is in an episode, so the object cannot be borrowed.
        borrowed: It has been since this was last cleared, so a training episode cannot go on.
    """

    def __init__(self, controller: Any, observing: ObservationCodec, acting: ActionCodec) -> None:
        predicts = callable(getattr(controller, "predict", None))
        if isinstance(controller, type) or not (predicts or callable(controller)):
            raise ValueError(
                "baseline must be a function from one observation to an action, or an object that "
                f"can be called so or has SB3's predict, not {controller!r:.80}."
            )
        self.controller, self.observing, self.acting = controller, observing, acting
        self.predicts, self.stateful = predicts, _has_state(controller)
        self.takes_masks = (
            predicts and "action_masks" in inspect.signature(controller.predict).parameters
        )
        self.reserved = self.borrowed = False
        owner = controller.__self__ if inspect.ismethod(controller) else None
        # Resetting the owner unasked would be worse, since it may be the plant's driver.
        if _has_state(owner) and not isinstance(owner, gym.Env):
            warnings.warn(
                f"The baseline is a method of a {type(owner).__name__}, whose reset() the agent "
                "will not call. If it has a state, predict and fit will disturb that, and it "
                "will carry over between episodes. Give an object with __call__ and reset.",
                stacklevel=4,
            )

    def start(self, own: bool = False, alone: bool = True) -> "Episode":
        """An episode of the user's `own` object, or of a copy if it has to be or can be one."""
        controller = self.controller if own else _copy(self.controller)
        if controller is None:
            if self.reserved or not alone:
                when = "after close()" if self.reserved else "with one environment"
                raise ValueError(
                    "The baseline has a state and cannot be copied, so it can be in only one "
                    f"episode at a time. Do this {when}, or make the baseline an object that "
                    "copy.deepcopy can copy."
                )
            controller, self.borrowed = self.controller, True
        if self.stateful:
            controller.reset()
        return Episode(self, controller)


class Episode:
    """One episode of a baseline."""

    def __init__(self, baseline: Baseline, controller: Any) -> None:
        self._baseline, self._controller, self._state = baseline, controller, None

    @property
    def remembers(self) -> bool:
        return self._baseline.stateful or self._state is not None

    def __call__(self, row: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """The numbers of its action at a flat observation, in their own units and bounds."""
        baseline = self._baseline
        observation = _as_given(baseline.observing, row)
        if baseline.predicts:
            options: dict[str, Any] = {} if self._state is None else {"state": self._state}
            if mask is not None and baseline.takes_masks:
                options["action_masks"] = baseline.acting.written_masks(mask[None])[0]  # type: ignore[union-attr]
            action, self._state = self._controller.predict(
                observation, deterministic=True, **options
            )
        else:
            action = self._controller(observation)
        try:
            return _numbers(baseline.acting, action)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"At the observation {observation!r:.80} the baseline returned {action!r:.80}, "
                f"which is not an action in {baseline.acting.space}."
            ) from error


def require_baseline(controller: Any) -> None:
    """Refuse at once an agent that would fail at its first action."""
    if isinstance(controller, Absent):
        controller(None)


def most_copies(controller: Any) -> int | None:
    """1 if this baseline can be in only one episode at a time, and otherwise None."""
    return 1 if controller is not None and _copy(controller) is None else None


def _has_state(controller: Any) -> bool:
    return callable(getattr(controller, "reset", None))


def _copy(controller: Any) -> Any:
    """One that can be in another episode at the same time, or None."""
    if not _has_state(controller):
        return controller
    try:
        other = deepcopy(controller)
    except Exception:  # It may hold a socket or a lock, and each refuses in its own way.
        return None
    return None if other is controller else other


def _as_given(observing: ObservationCodec, row: np.ndarray) -> Any:
    """In the space's own types, unless a float Box's type would round the values."""
    observation, space = observing.decode(row), observing.space
    if isinstance(space, ARRAY_SPACES) and (observation.ravel() != row).any():
        return row.reshape(space.shape).copy()
    return observation


def _numbers(acting: ActionCodec, action: Any) -> np.ndarray:
    """A Box's are clipped to its bounds, as SB3's are."""
    parts = acting.parts
    [values] = parts.flatten([action])
    if not np.isfinite(values).all():
        raise ValueError("It is not finite.")
    inside = np.minimum(np.maximum(values, parts.low), parts.high)
    values = np.where(parts.boxed, np.where(parts.whole, np.rint(inside), inside), values)
    if not parts.boxed.all():
        acting.encode(values[None])  # This refuses a choice that does not exist.
    return values
