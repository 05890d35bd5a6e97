"""Which samples describe the environment as it now is, after its rewards or dynamics have changed.

No sample is lost. A segment that contradicts the others is only set aside. If it lasts, the agent
follows it and sets the earlier ones aside instead, and those return if the environment does.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from protorefine.config import Changes, Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.actions import Actions
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.normaliser import Normaliser
from protorefine.models.world_model import Model, prediction_error

DIFFERENCES = "", "rewards", "dynamics"  # Other dynamics make the rewards unusable too.

_FEWEST = 50  # It takes this many samples to show agreement, or to replace forgotten rewards.
_WINDOW = 200, 25_000  # The fewest and the most of the latest samples that are checked.
_FEWEST_EPISODES, _LONG_EPISODES = 3, 800  # A reference needs this many episodes, or steps.
_MAX_REFERENCE = 3000
_NEARBY = 0.25  # The squared distance, in deviations, within which a reference sample must lie.
_MATCHES = 15_000  # Each reference sample is matched at most its equal share of this many times.


@dataclass(frozen=True)
class Regimes:
    """The run as segments of steps, each with what it differs in from the regime followed."""

    starts: tuple[int, ...] = (0,)
    differs: tuple[str, ...] = ("",)  # If the last segment differs, it is a suspected change.
    followed_from: int = 0  # The step at which the regime that is followed last began.
    history: tuple[str, ...] = ()  # A sentence on each of the latest changes.
    forgotten_at: int = 0  # The user has said that rewards before this step are out of date.

    def at(self, steps: np.ndarray) -> np.ndarray:
        """(n,) what each of these steps differs in."""
        return np.array(self.differs)[np.searchsorted(self.starts, steps, "right") - 1]

    def is_current(self, steps: np.ndarray) -> np.ndarray:
        return self.at(steps) == ""

    def current(self, buffer: ReplayBuffer) -> Samples:
        return (
            buffer.samples[self.is_current(buffer.steps)] if any(self.differs) else buffer.samples
        )

    def current_steps(self, buffer: ReplayBuffer) -> int:
        """The steps that the regime followed has had, counting those that were thinned away."""
        segments = zip(self.starts, (*self.starts[1:], buffer.added), self.differs, strict=True)
        return max(sum(end - start for start, end, differs in segments if not differs), 1)

    def then(self, step: int, differs: str) -> Self:
        return replace(self, starts=(*self.starts, step), differs=(*self.differs, differs))

    def with_new_rewards(self, step: int) -> Self:
        """The user has changed the environment, so a suspected change of dynamics is believed."""
        differs = [what or "rewards" for what in self.differs]
        if differs[-1] == "dynamics":
            differs = ["dynamics"] * (len(differs) - 1) + ["rewards"]
        stale = replace(self, differs=tuple(differs), followed_from=step, forgotten_at=step)
        return stale.then(step, "")

    def with_rewards_recomputed(self) -> Self:
        differs = tuple("" if what == "rewards" else what for what in self.differs)
        return replace(self, differs=differs, forgotten_at=0)

    @property
    def messages(self) -> tuple[str, ...]:
        if not (what := self.differs[-1]):
            return self.history
        return (
            *self.history,
            f"From about sample {self.starts[-1]:,} on, the {what} contradict those seen before in "
            "the same states. The agent keeps to the earlier ones, unless this lasts.",
        )


def detect_change(
    known: Regimes,
    fit: Fit | None,
    buffer: ReplayBuffer,
    n_new: int,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> Regimes:
    """A change is a run of large errors on the latest samples, near earlier ones with none."""
    if not (config.changes.detect and fit and n_new) or (task and not fit.goal):
        return known
    samples, model, rule = buffer.samples, fit.model, config.changes
    if task:  # The rewards are known, so only the dynamics can change unannounced.
        samples, model = task.without_goals(samples), fit.world
    split, suspected = _first_checked(known, buffer, n_new), known.differs[-1]
    if suspected:  # A suspicion is judged afresh at each fit.
        known = replace(known, starts=known.starts[:-1], differs=known.differs[:-1])
    current = samples[known.is_current(buffer.steps)] if any(known.differs) else samples
    latest, steps = samples[split:], buffer.steps[split:]
    earlier = current[: len(current) - len(latest)]
    # A few episodes may differ at random, in something that the observation hides.
    few_episodes = earlier.starts.sum() < _FEWEST_EPISODES and len(earlier) < _LONG_EPISODES
    if len(earlier) < _WINDOW[0] or few_episodes:
        return known

    needed = np.clip(rule.evidence[0] + len(earlier) * rule.evidence_share, *rule.evidence)
    found = _compare(model, buffer.layout, earlier, latest, rule)
    if all(_run(column, needed, bool(suspected), rule) is None for column in found.large.T):
        return known
    both = _quick_model(fit.kind, buffer.layout, current, config, rng)
    rows, large = found.rows, found.unexplained_by(both, model)
    for what, column in zip(("dynamics", "rewards"), large.T, strict=True):
        if run := _run(column, needed, bool(suspected), rule):
            start = int(steps[rows[run[0]]])
            if len(rows) - run[1] > _FEWEST:  # It ended before the next sample that agrees.
                return known.then(start, what).then(int(steps[rows[run[1] + 1]]), "")
            if buffer.added - start < np.clip(rule.patience * len(earlier), *rule.patience_steps):
                return known.then(start, what)
            return _followed(known, start, what, fit.kind, buffer, samples, config, rng)
    return known


def _first_checked(known: Regimes, buffer: ReplayBuffer, n_new: int) -> int:
    """The row from which samples are checked. It is never before the last settled segment."""
    first = len(buffer) - int(np.clip(n_new, *_WINDOW))
    # Early in a regime, a full window would wait until the model had absorbed the change.
    first = max(first, min(buffer.row(known.followed_from) + _WINDOW[0], len(buffer) - n_new))
    if known.differs[-1]:
        return max(min(first, buffer.row(known.starts[-1])), buffer.row(known.starts[-2]))
    return max(first, buffer.row(known.starts[-1]))


def current_samples(
    buffer: ReplayBuffer, regimes: Regimes, kind: str, config: Config, rng: np.random.Generator
) -> Samples:
    """The samples with the dynamics that are followed. Any other rewards are replaced."""
    if not any(regimes.differs):
        return buffer.samples
    current, differs = regimes.current(buffer), regimes.at(buffer.steps)
    samples, stale = buffer.samples[differs != "dynamics"], differs[differs != "dynamics"] != ""
    if len(current) < _FEWEST:
        return samples or buffer.samples
    if len(current) >= 3 * stale.sum():  # The others have little left to teach.
        return current
    model, rewards = _quick_model(kind, buffer.layout, current, config, rng), samples.rewards.copy()
    index = build_index(model.embed(current.observations))
    squares = nearest(index, model.embed(samples.observations[stale]), 1)[1][:, 0]
    # Far from the current samples predictions are poor, and a plan would seek out the high ones.
    predicted = model.predict(samples[stale]).rewards
    rewards[stale] = predicted + squares / (1 + squares) * (current.rewards.min() - predicted)
    return replace(samples, rewards=rewards)


def _followed(
    known: Regimes,
    start: int,
    what: str,
    kind: str,
    buffer: ReplayBuffer,
    samples: Samples,
    config: Config,
    rng: np.random.Generator,
) -> Regimes:
    """With the regime that began at `start`. A segment that was set aside may agree with it."""
    layout, is_new, differs = buffer.layout, buffer.steps >= start, []
    model = _quick_model(kind, layout, samples[is_new], config, rng) if any(known.differs) else None
    ends = *known.starts[1:], start
    for first, end, before in zip(known.starts, ends, known.differs, strict=True):
        differs.append(max(before, what, key=DIFFERENCES.index))
        if model and before and (rows := (first <= buffer.steps) & (buffer.steps < end)).any():
            found = _compare(model, layout, samples[is_new], samples[rows], config.changes)
            if len(found.rows) >= _FEWEST:
                both = _quick_model(kind, layout, samples[is_new | rows], config, rng)
                shares = found.unexplained_by(both, model).mean(axis=0)
                dynamics, rewards = shares > config.changes.agreement
                stale = rewards or first < known.forgotten_at
                differs[-1] = "dynamics" if dynamics else "rewards" if stale else ""
    message = (
        f"The {what} have changed: from about sample {start:,} on, they contradict those seen "
        f"before in the same states. The agent now follows the new {what}."
    )
    history = *known.history[-4:], message
    followed = replace(known, differs=tuple(differs), followed_from=start, history=history)
    return followed.then(start, "")


def _quick_model(
    kind: str, layout: Layout, samples: Samples, config: Config, rng: np.random.Generator
) -> Model:
    """The kernel model stands in for the networks, which take seconds."""
    kind = kind if kind == "counts" else "kernel"
    return fit_model(kind, layout, samples, None, None, config, rng)


def _run(large: np.ndarray, needed: float, ended: bool, rule: Changes) -> tuple[int, int] | None:
    """By CUSUM (Page 1954): the first and last index of the run with the most large errors beyond
    their allowed share. Unless it may have `ended`, the evidence must last to the end."""
    sums = np.append(0, np.cumsum(large - rule.allowed_share)) / (1 - rule.allowed_share)
    scores = sums - np.minimum.accumulate(sums)
    if (scores.max() if ended else scores[-1]) < needed:
        return None
    return int(sums[: scores.argmax()].argmin()), int(scores.argmax()) - 1


class _Comparison(NamedTuple):
    rows: np.ndarray  # (n,) of the tested samples that lie near a reference sample
    pairs: tuple[Samples, Samples]  # those tested samples, and those reference samples
    errors: np.ndarray  # (n, 2) the model's errors of the next state and the reward at those rows
    limit: np.ndarray  # (2,) no error below this is large
    large: np.ndarray  # (n, 2)

    def unexplained_by(self, both: Model, judge: Model) -> np.ndarray:
        """(n, 2) the large errors that a model fitted to both sets of samples does not remove.

        The first model's errors may only have come from extrapolating.
        """
        tested, reference = (_errors(both, part, judge)[0] for part in self.pairs)
        return self.large & (tested + reference > np.maximum(self.limit, self.errors / 2))


def _compare(
    model: Model, layout: Layout, reference: Samples, tested: Samples, rule: Changes
) -> _Comparison:
    repeats = max(_MATCHES // len(reference), 1)
    reference = reference[:: 1 + len(reference) // _MAX_REFERENCE]
    rows, neighbours = _near_reference(layout, reference, tested, repeats)
    (usual, sizes), (errors, _) = (_errors(model, part, model) for part in (reference, tested))
    limit = np.maximum(rule.ratio * np.quantile(usual, 0.9, axis=0), sizes * rule.min_size)
    # Where the reference samples were as noisy, an error is not large.
    large = errors[rows] > np.maximum(limit, rule.ratio * usual[neighbours])
    return _Comparison(rows, (tested[rows], reference[neighbours]), errors[rows], limit, large)


def _errors(model: Model, samples: Samples, judge: Model) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) errors of the next state and of the reward, and (2,) how much each of them varies."""
    residuals, rewards = prediction_error(model.predict(samples), samples, judge), samples.rewards
    of_states = np.linalg.norm(residuals.states, axis=1) * ~samples.terminated
    spread = np.abs(rewards - np.median(rewards)).mean() or np.abs(rewards).mean()
    sizes = np.array([np.linalg.norm(residuals.changes, axis=1).mean(), spread])
    return np.column_stack([of_states, np.abs(residuals.rewards)]), sizes


def _near_reference(
    layout: Layout, reference: Samples, tested: Samples, repeats: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the tested samples that have a reference sample close by, and the rows of those.

    They must be close in all coordinates, as one that the metric has dropped may be what is new.
    """
    normaliser = Normaliser.fit(layout, np.vstack([reference.observations, tested.observations]))
    old, new = (
        np.hstack([normaliser(part.observations), Actions(layout).encode(part.actions)])
        for part in (reference, tested)
    )
    neighbours, squares = (found[:, 0] for found in nearest(build_index(old), new, 1))
    # A terminal reward follows another law, so it is compared only with another such reward.
    alike = reference.terminated[neighbours] | ~tested.terminated
    rows = np.flatnonzero((squares < _NEARBY * max(old.shape[1] / 4, 1)) & alike)
    # At rest a step repeats, and one flaw of the model would then count many times. So a reference
    # sample is used at most `repeats` times, except for steps exactly like it.
    order = rows[np.argsort(neighbours[rows], kind="stable")]
    uses = np.searchsorted(neighbours[order], neighbours[order], "right") - np.arange(len(order))
    rows = np.sort(order[(uses <= repeats) | (new[order] == old[neighbours[order]]).all(axis=1)])
    return rows, neighbours[rows]
