"""Model selection: the kind that best predicts samples it has not seen, allowing for its cost."""

from dataclasses import dataclass

import numpy as np

from protorefine.config import Config
from protorefine.data.paths import observation_keys
from protorefine.data.samples import Layout, Samples
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model
from protorefine.models.actions import has_full_grid
from protorefine.models.goals.relabelling import GoalTask
from protorefine.models.network.availability import jax_installed
from protorefine.models.normaliser import MAX_LABELS
from protorefine.models.world_model import Model, prediction_error
from protorefine.settings import COUNT_BASES, Settings

_MIN_SCORED, _MAX_SCORED = 100, 1000
# Counts serve if the distinct observations are at most these shares of all that were seen.
_DISTINCT_WHOLE_NUMBERS, _DISTINCT_REALS = 0.7, 0.2


@dataclass(frozen=True)
class Selection:
    kind: str = ""  # empty before the first fit
    compared_at: int = 0  # The samples at the last comparison. The next waits for twice as many.
    counts_excluded: bool = False  # Counts that were given up are never taken again.


def select_model(
    selection: Selection,
    layout: Layout,
    samples: Samples,
    n_new: int,
    previous: Fit | None,
    task: GoalTask | None,
    config: Config,
    rng: np.random.Generator,
) -> Selection:
    """The last `n_new` samples are new to the `previous` fit."""
    if kind := fixed_kind(layout, config.settings):
        if kind == "counts" and not layout.discrete:
            _require_repeats(samples, config.settings.max_states)
        return Selection(kind)
    samples, count = task.without_goals(samples) if task else samples, len(samples)
    excluded = selection.counts_excluded or selection.kind == "network" or task is not None
    countable = not excluded and suits_counting(layout, samples, config.settings.max_states)
    if countable and (selection.kind == "counts" or (layout.discrete and not selection.kind)):
        return Selection("counts", selection.compared_at)
    if first_kind(layout, config.settings) == "network":
        return Selection("network")

    # The kernel model is the default. It is compared with another if there is reason to.
    excluded = excluded or selection.kind == "counts"
    tested = previous.world if previous and n_new else None
    due, rule = count >= max(2 * selection.compared_at, 10), config.selection
    if selection.kind == "network" and jax_installed():
        if not (due and tested and _MIN_SCORED <= n_new < count):
            return selection
        # The networks in use have had many fits, so they themselves are tested, on what is new.
        past, held_out, rival = samples[:-n_new], samples[-n_new:], tested
        kernel = fit_model("kernel", layout, past, None, None, config, rng)
    else:
        # Without a previous model to test, the kernel model is suspect until it has been tested.
        poor = count >= rule.networks_from and (
            tested is None or _outgrown(tested, layout, samples[-n_new:], config)
        )
        if not (due and (countable or (poor and jax_installed()))):
            return Selection("kernel", selection.compared_at, excluded)
        past, held_out = samples[: 4 * count // 5], samples[4 * count // 5 :]
        # A metric takes several fits to learn, so the kernel model starts from the one in use.
        start = previous if previous and previous.kind == "kernel" and not task else None
        kernel = fit_model("kernel", layout, past, start, None, config, rng)
        if not (countable or _outgrown(kernel, layout, held_out, config)):
            return Selection("kernel", count, excluded)
        rival = fit_model(
            "counts" if countable else "network", layout, past, None, None, config, rng
        )
    theirs, own = (relative_errors(model, held_out, kernel) for model in (rival, kernel))
    # Networks may win by the states alone, as their rewards soon catch up. Counts need the mean.
    factor = rule.network_factor if selection.kind == "network" else 1.0
    gains = own - factor * theirs
    wins = (gains.mean() if countable else gains.max()) > rule.error_floor
    return Selection(rival.kind if wins else "kernel", count, excluded)


def fixed_kind(layout: Layout, settings: Settings) -> str | None:
    """The kind of model that the settings ask for, if they leave no choice."""
    if settings.model != "auto":
        return settings.model
    return "counts" if settings.basis in COUNT_BASES and layout.discrete else None


def first_kind(layout: Layout, settings: Settings) -> str:
    """The kind whose schedule sets the first fit. The kernel model's cost grows with each axis."""
    if kind := fixed_kind(layout, settings):
        return kind
    return "network" if not has_full_grid(layout) and jax_installed() else "kernel"


def suits_counting(layout: Layout, samples: Samples, max_states: int) -> bool:
    """True if labels leave no choice, or if few enough observations keep recurring."""
    if layout.action_dims:
        # Counts round actions to the grid, so they serve only labels that are too many for flags.
        return bool(layout.categorical.all() and (layout.high - layout.low >= MAX_LABELS).any())
    if len(layout.low) == 1 and layout.categorical[0]:
        return True
    distinct = len(set(keys := list(observation_keys(samples.observations))))
    if not layout.discrete and samples.starts.sum() > 1:
        # A policy that sits still repeats real numbers too, but only within an episode.
        episodes = np.cumsum(samples.starts).tolist()
        if 2 * distinct > len(set(zip(episodes, keys, strict=True))):
            return False
    share = _DISTINCT_WHOLE_NUMBERS if layout.discrete else _DISTINCT_REALS
    return distinct <= min(max_states, (1.0 if layout.categorical.all() else share) * len(samples))


def relative_errors(model: Model, samples: Samples, judge: Model) -> np.ndarray:
    """(2,) the next state's and the reward's absolute errors, each over its variation."""
    samples = samples[:: 1 + len(samples) // _MAX_SCORED]
    residuals = prediction_error(model.predict(samples), samples, judge)
    # A terminal reward follows another law, and one mistimed termination would outweigh all else.
    rows = ~samples.terminated & (residuals.continuation > 0.99)
    if not rows.any():
        return np.ones(2)
    errors, changes = rows @ np.abs(residuals.states), rows @ np.abs(residuals.changes)
    of_states = np.median(errors[changes > 0] / changes[changes > 0]) if changes.any() else 0.0
    rewards = samples.rewards[rows]
    spread = np.abs(rewards - rewards.mean()).sum() if np.ptp(rewards) else np.inf
    return np.minimum([of_states, np.abs(residuals.rewards[rows]).sum() / spread], 1)


def _outgrown(model: Model, layout: Layout, unseen: Samples, config: Config) -> bool:
    """Whether a model predicts new samples poorly, in more dimensions than RBFs can fill."""
    dimensions = model.embed(unseen.observations[:1]).shape[1] + layout.action_dims
    dimensions -= sum(layout.choices) - len(layout.choices)  # A mode counts as one axis.
    return (
        dimensions > config.selection.networks_above_dims
        and relative_errors(model, unseen, model).max() > config.selection.networks_above_error
    )


def _require_repeats(samples: Samples, max_states: int) -> None:
    if (distinct := len(np.unique(samples.observations, axis=0))) > max_states:
        raise ValueError(
            f"model='counts' needs observations that repeat, but {distinct:,} different ones have "
            f"been seen and max_states is {max_states:,}. Use model='auto', or round them."
        )
