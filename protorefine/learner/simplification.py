"""Simpler models for logs that cannot support the usual one: very wide logs, and step tests."""

from dataclasses import replace
from functools import cache

import numpy as np

from protorefine.config import Config, Kernel
from protorefine.data.samples import Layout, Samples
from protorefine.learner.fitting import fit_model
from protorefine.learner.selection import fixed_kind, relative_errors, suits_counting
from protorefine.maths.linear.granger import unexplained
from protorefine.maths.linear.screening import screen
from protorefine.models.actions import Actions
from protorefine.models.world_model import Model

_MAX_ROWS, _MAX_VALIDATED = 10_000, 3000
_FOLDS = 4
_FLAT = 100  # RBFs that are this many times wider no longer tell actions apart.


def narrowed(layout: Layout, samples: Samples, config: Config) -> Samples:
    """The samples with all other values held constant, so that no model or policy reads them.

    Counts are left alone, as their cost is linear in the width and any value may name a state.
    """
    rule, settings = config.offline, config.settings
    most = max(rule.wide_above, len(samples) // max(rule.rows_per_value, 1))
    if not rule.wide_above or np.count_nonzero(np.ptp(samples.observations, axis=0)) <= most:
        return samples
    kind = fixed_kind(layout, settings)
    if kind == "counts" or (not kind and suits_counting(layout, samples, settings.max_states)):
        return samples
    some = samples[:: 1 + len(samples) // _MAX_ROWS]
    actions, rewards = Actions(layout).encode(some.actions), some.rewards - some.rewards.mean()
    # A cue that says which action pays shows only in the product of the reward and the action.
    cued = rewards[:, None] * (actions - actions.mean(axis=0))
    targets = np.column_stack([rewards, some.terminated, actions, cued])
    changes = (some.next_observations - some.observations) * ~some.terminated[:, None]
    kept = np.zeros(len(layout.low), bool)
    kept[screen(some.observations, changes, actions, targets, max(most // 2, 1))] = True
    usual = np.quantile(some.observations, 0.5, axis=0, method="nearest")
    return replace(
        samples,
        observations=np.where(kept, samples.observations, usual),
        next_observations=np.where(kept, samples.next_observations, usual),
    )


def for_held_actions(
    layout: Layout, samples: Samples, config: Config, rng: np.random.Generator
) -> Config:
    """The kernel model that best predicts whole stretches of the log, if it holds its actions.

    An action that is held marks its own stretch. Leave-one-out errors then favour a model that
    has memorised each stretch, so simpler ones are tried by blocked cross-validation.
    """
    actions, seen = Actions(layout).encode(samples.actions), samples.observations
    states = (seen - seen.mean(axis=0)) / np.where(np.ptp(seen, axis=0), seen.std(axis=0), 1)
    by_past = unexplained(actions[1:], actions[:-1])
    by_both = unexplained(actions[1:], actions[:-1], states[1:], states[:-1])
    # A controller's actions change slowly too, but they follow the state.
    if by_past >= config.offline.held_below or by_both <= config.offline.helps_below * by_past:
        return config
    samples = samples[:: 1 + len(samples) // _MAX_VALIDATED]
    folds = np.arange(len(samples)) * _FOLDS // len(samples)
    splits = [(samples[folds != fold], samples[folds == fold]) for fold in range(_FOLDS)]

    @cache
    def models(kernel: Kernel) -> list[Model]:
        tried = replace(config, kernel=kernel)
        return [fit_model("kernel", layout, rest, None, None, tried, rng) for rest, _ in splits]

    def error(kernel: Kernel) -> float:
        scored = zip(models(kernel), splits, models(config.kernel), strict=True)
        return sum(
            relative_errors(model, held_out, judge).sum() for model, (_, held_out), judge in scored
        )

    linear = replace(config.kernel, linear_dynamics=True)
    flat = replace(linear, action_width=_FLAT * linear.action_width)
    best = min(config.kernel, linear, flat, key=error)
    best = min(best, replace(best, additive_reward=True), key=error)
    # With no RBFs left, the model is as good between the log's paths as it is on them.
    if best.linear_dynamics and best.additive_reward:
        return replace(config, kernel=replace(best, distance_uncertainty=0.0), novelty_penalty=0.0)
    return replace(config, kernel=best)
