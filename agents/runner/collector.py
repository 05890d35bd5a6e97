"""From environment steps to checked, flat samples. Episode ends are settled here."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from protorefine.agents.runner.layers import Fingerprint, action_converter, wrappers
from protorefine.agents.runner.sources import APPLIED, Outcome, Source
from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.codec import Decision
from protorefine.agents.spaces.observations import LARGEST, LEARNABLE, ObservationCodec
from protorefine.commands import command_line
from protorefine.data.arrays import take
from protorefine.data.samples import Samples


def make_env(env_id: str, **kwargs: Any) -> gym.Env:
    """`gymnasium.make`, with a ValueError for a mistake in the id or the arguments."""
    try:
        with warnings.catch_warnings():
            # The error for a removed version says the same.
            warnings.filterwarnings("ignore", ".*is out of date")
            return gym.make(env_id, **kwargs)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(
            f"Unknown environment {env_id!r}. {error} If another package registers it, import "
            "that package first (on the command line: --gym-packages)."
        ) from error
    except gym.error.DependencyNotInstalled as error:
        raise ValueError(
            f"Cannot make the environment {env_id!r}. {error} (to install into this Python: "
            f"{command_line('pip', 'install')} ...)"
        ) from error
    except (gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"Cannot make the environment {env_id!r}. {error}") from error


def warn_of_drift(source: Source) -> None:
    """Samples are kept for good, so a running normalisation makes the old ones wrong."""
    names = []
    for wrapper in wrappers(source.env):
        state = vars(wrapper)
        normalises = state.get("training") and (state.get("norm_obs") or state.get("norm_reward"))
        if normalises or state.get("_update_running_mean"):
            names.append(type(wrapper).__name__)
    if any(source.ask_copies("_update_running_mean")):
        kept = {"NormalizeObservation": "obs_rms", "NormalizeReward": "return_rms"}
        names += [name for name, statistics in kept.items() if source.ask_copies(statistics)]
    for name in names:
        warnings.warn(
            f"{name} changes its scale as it runs, so earlier samples stop agreeing with later "
            "ones. Remove it: the agent finds the scales itself.",
            stacklevel=4,
        )


def applied_flat(
    acting: ActionCodec, action: Any, decision: Decision | None, copy: int
) -> np.ndarray:
    """(1, k) for one action. If it is the one decided on, this is free of its type's rounding."""
    values = acting.parts.flatten([action])
    if decision and (values == acting.parts.flatten([take(decision.actions, copy)])).all():
        return decision.flat[copy : copy + 1]
    return acting.encode(values)


def permitting(masks: np.ndarray | None, applied: np.ndarray) -> np.ndarray | None:
    """An operator may take an action that was masked, which shows that it could be taken."""
    return None if masks is None else masks | (np.arange(masks.shape[1]) == applied)


def paired_masks(
    masks: np.ndarray | None, next_masks: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `count` samples hold them: both, or neither."""
    if masks is None:
        if next_masks is None:
            return (unmasked := np.zeros((count, 0), bool)), unmasked
        return np.ones_like(next_masks), next_masks
    return masks, np.ones_like(masks) if next_masks is None else next_masks


class Episode(NamedTuple):
    reward: float
    length: int
    success: bool | None


class Step(NamedTuple):
    rows: Samples  # one for each copy
    episodes: dict[int, Episode]  # that have just ended, by copy
    actions: Any  # as the environment got them
    outcome: Outcome

    @property
    def samples(self) -> Samples:
        """The rows that are transitions: a copy that only reset made none."""
        stepped = self.outcome.stepped
        return self.rows if stepped is None or stepped.all() else self.rows[stepped]

    @property
    def stepped(self) -> np.ndarray:
        """(copies,) True for those that made a transition."""
        stepped = self.outcome.stepped
        return np.ones(len(self.rows), bool) if stepped is None else stepped


class Collector:
    """Keeps the running episodes of one source.

    Attributes:
        observations: (copies, d) to act on next.
        masks: (copies, actions) for them, or None.
        running: False before the first reset and after a step that did not finish.
    """

    def __init__(self, source: Source, observing: ObservationCodec, acting: ActionCodec) -> None:
        self.source, self._observing, self._acting = source, observing, acting
        self.running = self.was_reset = False
        self._left: Fingerprint | None = None
        self._one_each = np.ones(source.num_envs, int)
        self._units_checked = False

    def reset(self, seed: int | None) -> None:
        self.running = False
        observations, masks = self.source.reset(seed)
        self.observations, self.masks = self._flat(observations), self._joint(masks)
        count = self.source.num_envs
        self._returns, self._lengths = np.zeros(count), np.zeros(count, int)
        self.running = self.was_reset = self._unchecked = True

    @contextmanager
    def attended(self) -> Iterator[None]:
        """The time during which only this collector steps the environment."""
        try:
            yield
        finally:
            self._left = Fingerprint(self.source.env, thorough=True)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """The time during which callbacks run, which may evaluate on this very environment."""
        before = Fingerprint(self.source.env, thorough=False)
        try:
            yield
        finally:
            self.running = self.running and before.holds()

    @property
    def starts(self) -> np.ndarray:
        """(copies,) True where the observation to act on is an episode's first."""
        return np.logical_not(self._lengths)

    @property
    def can_resume(self) -> bool:
        """Whether the episodes stand as they were left; a user may have evaluated on them."""
        return self.running and self._left is not None and self._left.holds()

    def prepare(self, steps_taken: int) -> None:
        """Start again if somebody else has used the environment, and check what resets gave.

        The check is late, so that a bad reset does not cost the step before.
        """
        if not self.running:
            self.reset(None)
        if self._unchecked:
            self.running = False
            self._check(self.observations, self.masks, f"the reset before step {steps_taken + 1}")
            self.running, self._unchecked = True, False

    def step(self, decision: Decision, steps_taken: int) -> Step:
        self.running, parts = False, self._acting.parts
        # A limiter may write into the actions that it is given.
        outcome = self.source.step(parts.assemble(parts.flatten(decision.actions)))
        when = f"step {steps_taken + 1}"
        applied = self._applied(decision, outcome.infos, when)
        rewards = self._rewards(outcome.rewards, when)
        terminated = np.array(outcome.terminated, bool, ndmin=1)
        truncated = np.array(outcome.truncated, bool, ndmin=1)
        ended = terminated | truncated
        observations, masks = self._flat(outcome.observations), self._joint(outcome.masks)
        reached, reached_masks = observations, masks
        if any_ended := np.count_nonzero(ended):
            reached, reached_masks = self._true_ends(outcome, observations, terminated, ended)
            masks = masks if outcome.finals else reached_masks
            self._unchecked = True
        self._check(reached, reached_masks, when)
        rows = Samples(
            self.observations,
            applied,
            rewards,
            reached,
            terminated,
            truncated,
            self.starts,
            *paired_masks(permitting(self.masks, applied), reached_masks, len(applied)),
        )
        self._returns += rewards
        self._lengths += self._one_each if outcome.stepped is None else outcome.stepped
        episodes = self._close_episodes(ended, outcome.infos) if any_ended else {}
        self.observations, self.masks, self.running = observations, masks, True
        return Step(rows, episodes, decision.actions, outcome)

    def _flat(self, observations: Any) -> np.ndarray:
        rows = self._observing.flatten(observations)[0]
        if len(rows) != self.source.num_envs:
            raise ValueError(
                f"The environment gave {observations!r:.80}, which does not have the shape of its "
                f"observation space, {self._observing.space}."
            )
        return rows

    def _applied(self, decision: Decision, infos: list[dict], when: str) -> np.ndarray:
        """The flat actions, with those that a limiter or an operator has changed."""
        flat = np.array(decision.flat, float)
        for copy, info in enumerate(infos):
            if (action := info.get(APPLIED)) is not None:
                try:
                    flat[copy] = applied_flat(self._acting, action, decision, copy)
                except (TypeError, ValueError) as error:
                    self._check_units(agrees=False)
                    what = f"info[{APPLIED!r}] = {action!r:.80}, not one of {self._acting.space}"
                    raise self._bad_value(when, what) from error
                self._check_units(agrees=bool((flat[copy] == decision.flat[copy]).all()))
        return flat

    def _check_units(self, agrees: bool) -> None:
        """Wrappers convert an action on its way in, but not the one in `info` on its way out."""
        checked, self._units_checked = self._units_checked, True
        if not (checked or agrees) and (name := action_converter(self.source.env)):
            warnings.warn(
                f"{name} converts actions, but not info[{APPLIED!r}], which the agent reads as an "
                f"action in {self._acting.space}. If that is set inside {name}, the agent learns "
                "from wrong actions. Remove the wrapper, or convert the applied action back.",
                stacklevel=7,
            )

    def _rewards(self, given: Any, when: str) -> np.ndarray:
        try:
            rewards = np.array(given, float).reshape(self.source.num_envs)
            if all(abs(reward) <= LARGEST for reward in rewards.tolist()):
                return rewards
        except (TypeError, ValueError):
            pass
        raise self._bad_value(when, f"the reward {given}, which must be {LEARNABLE}")

    def _joint(self, masks: list[Any]) -> np.ndarray | None:
        given = [copy for copy, mask in enumerate(masks) if mask is not None]
        if not given:
            return None
        if len(given) == len(masks):
            return self._acting.joint_masks(masks)
        joint = np.ones((len(masks), self._acting.count), bool)
        joint[given] = self._acting.joint_masks([masks[copy] for copy in given])
        return joint

    def _true_ends(
        self, outcome: Outcome, observations: np.ndarray, terminated: np.ndarray, ended: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Where each copy's step led, before any reset, and the masks there."""
        reached, masks = observations.copy(), list(outcome.masks)
        for copy, (last, mask) in outcome.finals.items():
            reached[copy], masks[copy] = self._observing.flatten(last)[0], mask
        joint = self._joint(masks)
        if joint is not None:
            # Environments often allow nothing once an episode is over.
            joint[terminated | (ended & ~joint.any(axis=1))] = True
        return reached, joint

    def _close_episodes(self, ended: np.ndarray, infos: list[dict]) -> dict[int, Episode]:
        episodes = {}
        for copy in np.flatnonzero(ended).tolist():
            # As in SB3, a Monitor's figures win: they come before any wrapper changes the reward.
            monitored, success = infos[copy].get("episode"), infos[copy].get("is_success")
            if not (isinstance(monitored, dict) and monitored.keys() >= {"r", "l"}):
                monitored = {"r": self._returns[copy], "l": self._lengths[copy]}
            success = None if success is None else bool(success)
            episodes[copy] = Episode(float(monitored["r"]), int(monitored["l"]), success)
        self._returns[ended], self._lengths[ended] = 0, 0
        return episodes

    def _check(self, observations: np.ndarray, masks: np.ndarray | None, when: str) -> None:
        if fault := self._observing.fault(observations, learning=True):
            copy = f", in copy {fault[0]}," if len(observations) > 1 else ""
            raise self._bad_value(when + copy, f"an observation with {fault[1]}")
        if masks is not None and not all(map(any, masks.tolist())):
            raise self._bad_value(when, "an action mask that allows no action")

    @staticmethod
    def _bad_value(when: str, what: str) -> ValueError:
        return ValueError(
            f"At {when} the environment gave {what}. The agent keeps all earlier steps: mend the "
            "environment, then go on with learn(..., reset_num_timesteps=False)."
        )
