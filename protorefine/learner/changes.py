"""Which samples still describe the environment, after its rewards or its dynamics have changed."""

from dataclasses import dataclass, replace

import numpy as np

from protorefine.config import Changes, Config
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model
from protorefine.learner.outliers import without_outliers
from protorefine.maths.neighbours import build_index, nearest
from protorefine.models.actions import Actions
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.normaliser import Normaliser
from protorefine.models.world_model import Model, prediction_error

_FEWEST_LATER = 50  # With fewer samples after a change, the earlier ones are still used.
_WINDOW = 200, 2000  # The fewest and the most of the latest samples that are checked.
_MAX_EARLIER = 3000
_NEARBY = 0.25  # The squared distance, in deviations, within which an earlier sample must lie.
_VOTES = 15_000  # The earlier samples may between them be compared with this many later ones.


@dataclass(frozen=True)
class ChangePoints:
    """The steps from which the present dynamics and the present rewards have held."""

    dynamics_from: int = 0
    rewards_from: int = 0  # This is never before `dynamics_from`.
    messages: tuple[str, ...] = ()


def detect_change(
    known: ChangePoints,
    fit: Fit | None,
    buffer: ReplayBuffer,
    n_new: int,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> ChangePoints:
    """A change is a run of large errors on the latest samples, near earlier ones with none."""
    if not (config.changes.detect and fit and n_new) or (task and not fit.goal):
        return known
    samples, model = buffer.since(known.rewards_from), fit.model
    if task:  # The rewards are known, so only the dynamics can change unannounced.
        samples, model = task.without_goals(samples), fit.world
    # Early in a run, a full window would wait until the model had absorbed the change.
    split = len(samples) - int(np.clip(n_new, *_WINDOW))
    split = max(split, min(_WINDOW[0], len(samples) - n_new), 0)
    earlier, latest = samples[:split], samples[split:]
    # A few episodes may differ at random, in something that the observation hides.
    if len(earlier) < _WINDOW[0] or (earlier.starts.sum() < 3 and len(earlier) < 4 * _WINDOW[0]):
        return known
    # The more samples a change would discard, the more evidence it takes.
    needed, repeats = min(len(earlier) / 40 + 5, _WINDOW[0]), max(_VOTES // len(earlier), 1)
    earlier, rule = earlier[:: 1 + len(earlier) // _MAX_EARLIER], config.changes
    (usual, sizes), (errors, _) = (_errors(model, part, model) for part in (earlier, latest))
    limits = np.maximum(rule.ratio * np.quantile(usual, 0.9, axis=0), sizes * rule.min_size)
    if (errors > limits).sum(axis=0).max() < needed:
        return known

    rows, neighbours = _near_earlier(buffer.layout, earlier, latest, repeats)
    large = errors[rows] > np.maximum(limits, rule.ratio * usual[neighbours])
    if all(_onset(column, needed, rule) is None for column in large.T):
        return known
    # The model may only have been wrong beside its samples. Then one fit can serve old and new.
    both = _quick_model(fit.kind, buffer.layout, samples, config, rng)
    new, old = (_errors(both, part, model)[0] for part in (latest[rows], earlier[neighbours]))
    large &= new + old > np.maximum(limits, errors[rows] / 2)
    for what, column in zip(("dynamics", "rewards"), large.T, strict=True):
        if (onset := _onset(column, needed, rule)) is not None:
            step = int(buffer.steps[len(buffer) - len(latest) + rows[onset]])
            message = (
                f"The {what} have changed: from about sample {step:,} on, they contradict those "
                f"seen before in the same states. The agent now follows the new {what}."
            )
            dynamics_from = step if what == "dynamics" else known.dynamics_from
            return ChangePoints(dynamics_from, step, (*known.messages[-4:], message))
    return known


def current_samples(
    buffer: ReplayBuffer,
    changes: ChangePoints,
    kind: str,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> Samples:
    """The samples to fit: those since the dynamics changed, with the present rewards."""
    samples, later = buffer.since(changes.dynamics_from), buffer.since(changes.rewards_from)
    earlier = samples[: len(samples) - len(later)]
    if len(later) < _FEWEST_LATER:
        samples = samples or buffer.samples
    elif len(later) >= 3 * len(earlier):  # The earlier samples have little left to teach.
        samples = later
    else:
        model = _quick_model(kind, buffer.layout, later, config, rng)
        predicted, index = (
            model.predict(earlier).rewards,
            build_index(model.embed(later.observations)),
        )
        squares = nearest(index, model.embed(earlier.observations), 1)[1][:, 0]
        # Far from the later samples predictions are poor, and a plan would seek out the high ones.
        predicted = predicted + squares / (1 + squares) * (later.rewards.min() - predicted)
        samples = replace(samples, rewards=np.append(predicted, later.rewards))
    samples = without_outliers(buffer.layout, samples) if config.drop_outliers else samples
    if task and task.exact:  # Older samples may have been paid by another function.
        samples = replace(samples, rewards=task.rewards(samples.next_observations))
    return samples


def _quick_model(
    kind: str, layout: Layout, samples: Samples, config: Config, rng: np.random.Generator
) -> Model:
    """The kernel model stands in for the networks, which take seconds."""
    samples = without_outliers(layout, samples) if config.drop_outliers else samples
    return fit_model(
        kind if kind == "counts" else "kernel", layout, samples, None, None, config, rng
    )


def _onset(large: np.ndarray, needed: float, rule: Changes) -> int | None:
    """By CUSUM (Page 1954): the start of the tail with the most large errors beyond their share."""
    scores = np.cumsum(large[::-1] - rule.allowed_share)[::-1] / (1 - rule.allowed_share)
    return int(scores.argmax()) if scores.max(initial=0) >= needed else None


def _errors(model: Model, samples: Samples, judge: Model) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) errors of the next state and of the reward, and (2,) how much each of them varies."""
    residuals, rewards = prediction_error(model.predict(samples), samples, judge), samples.rewards
    of_states = np.linalg.norm(residuals.states, axis=1) * ~samples.terminated
    spread = np.abs(rewards - np.median(rewards)).mean() or np.abs(rewards).mean()
    sizes = np.array([np.linalg.norm(residuals.changes, axis=1).mean(), spread])
    return np.column_stack([of_states, np.abs(residuals.rewards)]), sizes


def _near_earlier(
    layout: Layout, earlier: Samples, latest: Samples, repeats: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the latest samples that have an earlier one close by, and the rows of those.

    They must be close in all coordinates, as one that the metric has dropped may be what is new.
    """
    normaliser = Normaliser.fit(layout, np.vstack([earlier.observations, latest.observations]))
    old, new = (
        np.hstack([normaliser(part.observations), Actions(layout).encode(part.actions)])
        for part in (earlier, latest)
    )
    neighbours, squares = (found[:, 0] for found in nearest(build_index(old), new, 1))
    # A terminal reward follows another law, so it is compared only with another such reward.
    alike = earlier.terminated[neighbours] | ~latest.terminated
    rows = np.flatnonzero((squares < _NEARBY * max(old.shape[1] / 4, 1)) & alike)
    # At rest a step repeats, and one flaw of the model would then count many times. So an earlier
    # sample is used at most `repeats` times, except for steps exactly like it.
    order = rows[np.argsort(neighbours[rows], kind="stable")]
    uses = np.searchsorted(neighbours[order], neighbours[order], "right") - np.arange(len(order))
    rows = np.sort(order[(uses <= repeats) | (new[order] == old[neighbours[order]]).all(axis=1)])
    return rows, neighbours[rows]
