"""Whether a log identifies the plant, judged by what its actions depend on.

A model takes the variation of the actions for an experiment. That is right for noise and for a
schedule. It is wrong for an operator who answers a disturbance that is not logged, since the
action and the disturbance then cancel. Such a log can equal that of a plant with no disturbance,
so nothing can prove it confounded. The tests here look for the marks that confounding leaves.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from protorefine.data.paths import following
from protorefine.data.samples import Layout, Samples
from protorefine.learner.fit import Fit
from protorefine.maths.linear.granger import lagged, partial_regression, strongest_lag, unexplained
from protorefine.models.counts.model import CountModel
from protorefine.models.kernel.metric import plain_metric

_MAX_ROWS, _MAX_AXES = 20_000, 12  # These bound the cost of the regressions.
_LAGS = 3  # These predict a hold, a ramp or a sine wave. One longer lag predicts a period.
_WINDOW = 10  # Over this many steps the effect of a held action adds up, and sensor noise does not.
_SHIFT = 0.382  # Of the log. This golden section is far from a multiple of any period.
_TIE = 1.1  # A quick plant shows the last action, so the state predicts a hold nearly as well.
_EXACT = 0.01  # A rule that leaves less than this share of the actions' variance has no noise.

_WEAK = "the logged actions vary, yet hardly seem to move the observations"
_BACKWARD = "in the model, the behaviour policy's feedback makes things worse"
_HIDDEN = "the actions have a memory, as an integral has, and may be following a hidden load"


class Evidence(NamedTuple):
    memory: bool = False  # The behaviour policy has a state of its own, such as an integral.
    schedule: bool = False  # It hardly answers the observation, so it is no policy to keep to.
    doubt: str | None = None  # A mark of confounding, with which no gain can be estimated.
    misleading: bool = False  # The plan rests on the very effect that is in doubt.
    # The actions in doubt pass for random ones, and ignore the observation.
    stateless: bool = False


def examine(
    fit: Fit, layout: Layout, samples: Samples, usual: np.ndarray, random: bool
) -> Evidence:
    """`usual` encodes the action that the behaviour policy is expected to take at each sample.

    `random` says that its actions are spread about as widely as uniform ones.
    """
    config, model = fit.config.offline, fit.model
    samples, usual = samples[:_MAX_ROWS], usual[:_MAX_ROWS]
    actions, states = model.actions.encode(samples.actions), model.embed(samples.observations)
    axes = plain_metric(states - states.mean(axis=0), _MAX_AXES)
    states, reached = states @ axes, model.embed(samples.next_observations) @ axes
    if (noise := unexplained(actions, usual)) < _EXACT:
        return Evidence()

    # Granger's test, both ways: what do past actions add to the state, and the state to them?
    previous, ahead = np.full(len(samples), -1), following(samples)
    previous[ahead[ahead >= 0]] = np.flatnonzero(ahead >= 0)
    period, known = strongest_lag(actions, _LAGS + 1), np.c_[actions, np.ones(len(actions))]
    past = [lagged(known, previous, lag) for lag in (*range(1, _LAGS + 1), period, period + 1)]
    now = np.hstack([states, usual])
    before = lagged(now, previous, 1)
    by_past, by_both = unexplained(actions, *past), unexplained(actions, now, before, *past)
    predictable = by_past < min(_TIE * noise, config.helps_below)
    schedule = predictable and by_both + _EXACT**2 > config.helps_below * by_past
    memory = schedule or by_both < config.helps_below * unexplained(actions, now)
    causes, controls = (np.hstack([states, before]), past) if memory else (states, [])
    feedback, score = partial_regression(actions, causes, *controls)
    feedback, answers = feedback[: states.shape[1]], score > config.significance
    if (going := ~samples.terminated).mean() < 0.5:  # There is hardly a state to be moved.
        return Evidence(memory, schedule)

    states, reached, actions = states[going], reached[going], actions[going]
    effect, lasting = _effect_share(fit, samples[going]), partial_regression(reached, states)[1]
    least = config.clear_effect if memory else config.weak_effect
    faint = effect < least and lasting > config.significance
    planned = fit.policy.act(samples.observations, samples.masks if samples.masks.size else None)
    # An operator who cancels a disturbance makes the action look useless. Most of the plan's gain
    # is then the action's cost, which it would save even if it acted blindly.
    logged, blind = (_values(fit, samples, a) for a in (samples.actions, _shifted(samples.actions)))
    saving = _mean(_values(fit, samples, _shifted(planned))[0] - logged[0])
    if faint and 2 * saving > _mean(_values(fit, samples, planned)[1] - logged[1]) > 0:
        # Such actions can pass for random ones. If they are, a refusal loses only that saving, and
        # if not, the plan lets the state drift without limit. So it is taken only if that is free.
        risky = answers or memory or not random or _drift_would_cost(fit, samples[going], actions)
        return Evidence(memory, schedule, _WEAK, risky, stateless=random and not answers)
    # One who cancels only a part of it makes the action seem to work backward.
    response, score = partial_regression(reached, actions, states)
    amplifies = answers and score > config.significance and np.trace(feedback @ response) > 0
    harms = _mean(logged[1] - blind[1]) < 0
    # A rule for labels has no direction, so it may simply be a poor one.
    ordered = not schedule and not layout.categorical.all()
    if amplifies and harms and ordered and effect < config.exact_effect:
        return Evidence(memory, schedule, _BACKWARD, True)
    if answers and memory:
        # An integral may be following a hidden load. That would blur the action's effect, or else
        # let the step before help to predict the next state.
        history, blurred = np.hstack([before, past[0]])[going], effect < config.clear_effect
        hidden = partial_regression(reached, history, now[going], actions)[1] > config.significance
        if hidden or blurred:
            return Evidence(memory, schedule, _HIDDEN, blurred)
    # If the actions are mostly unexplained and barely show, such an operator cannot be ruled out.
    weak = faint and effect < config.weak_effect
    if weak and noise > config.helps_below and (answers or memory):
        return Evidence(memory, schedule, _WEAK)
    return Evidence(memory, schedule)


def _effect_share(fit: Fit, samples: Samples) -> float:
    """The actions' share in what moves the observed value that they move the most clearly.

    The rest is the model's error. This is their partial R², and the smaller it is, the weaker a
    hidden cause could overturn their effect (Cinelli and Hazlett 2020).
    """
    own, other = (
        fit.model.predict(replace(samples, actions=actions)).next_observations
        for actions in (samples.actions, _shifted(samples.actions))
    )
    # The difference of two independent actions has twice the variance of one.
    parts = np.array([(own - other) / np.sqrt(2), own - samples.next_observations])
    sums, floor = parts.cumsum(axis=1), 1e-6 * samples.next_observations.var(axis=0) + 1e-300
    windows = parts, sums[:, _WINDOW:] - sums[:, :-_WINDOW]
    squares = [(window**2).mean(axis=1) for window in windows]
    return float(max((moved / (moved + error + floor)).max() for moved, error in squares))


def _drift_would_cost(fit: Fit, samples: Samples, actions: np.ndarray) -> bool:
    """Whether the reward is lower in unusual states, as it is around a set-point."""
    reached = fit.model.embed(samples.next_observations)
    scores = (reached - reached.mean(axis=0)) / (reached.std(axis=0) + 1e-12)
    rarity = np.linalg.norm(scores, axis=1, keepdims=True)
    slope, score = partial_regression(samples.rewards[:, None], rarity, actions)
    return bool(slope.item() < 0 and score > fit.config.offline.significance)


def _values(fit: Fit, samples: Samples, actions: np.ndarray) -> np.ndarray:
    """(2, n) the model's reward and Q for these actions, or NaN where counts have not tried one."""
    model, seen = fit.model, samples.observations
    reached, rewards, continuation = model.predict(replace(samples, actions=actions))
    if isinstance(model, CountModel):
        cells = model.actions.cells(actions)
        q_values = fit.policy.outputs(seen)[np.arange(len(seen)), 1 + cells]
        return np.where(model.visits[model.seen.locate(seen), cells], [rewards, q_values], np.nan)
    ahead = fit.config.gamma * continuation * fit.policy.outputs(reached)[:, 0]
    return np.array([rewards, rewards + ahead])


def _mean(differences: np.ndarray) -> float:
    """Of those that are known."""
    return float(np.nansum(differences) / max(np.isfinite(differences).sum(), 1))


def _shifted(actions: np.ndarray) -> np.ndarray:
    """The same actions in the same order, but at other times."""
    return np.roll(actions, int(_SHIFT * len(actions)), axis=0)
