"""Go from a log's behaviour policy toward the plan only as far as the log gives evidence for.

Three things mislead a plan. A confounded log gives a wrong model, so it is examined first. Where
the behaviour policy never varied its action, every model of the log may misjudge another action
alike, so a change must stay within what was tried. And a plan exploits the sampling noise of its
own samples, so it is made again on each half of the log and judged on the other half. The aim is
that of safe policy improvement (Laroche et al. 2019).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from protorefine.config import Config, Offline
from protorefine.control.evaluation import Act
from protorefine.control.imitation import MAX_ROWS, Behaviour, imitate
from protorefine.control.planning import with_fitted_critic
from protorefine.control.policy import LinearPolicy
from protorefine.data.samples import Layout, Samples
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model, fit_policy
from protorefine.learner.gain import Episodes
from protorefine.learner.identification import Evidence, examine
from protorefine.learner.report import LogReport
from protorefine.maths.linear.granger import unexplained
from protorefine.maths.linear.least_squares import regress
from protorefine.models.actions import best_allowed
from protorefine.models.counts.model import CountModel
from protorefine.models.network.availability import asked_device, holding
from protorefine.models.world_model import Model, WorldModel

_FEWEST_SAMPLES = 30  # With fewer, nothing can be held out.
_ENOUGH_SAMPLES = 100  # With fewer, chance passes for a policy,
_PLAIN_RULE = 0.1  # unless a linear rule leaves less than this share of the actions unexplained.
_BLOCKS = 40  # A log is halved by this many stretches, since neighbouring steps are alike.
_STEPS = 0.1, 0.2, 0.5, 1.0  # Shares of the way to the plan's continuous actions.
_TRIED = 2.0  # An action counts as tried within this many deviations of the behaviour noise,
_TIMES_TRIED = 5  # or, if it is finite, once it has replaced the usual one this often.
_MOSTLY = 0.8  # This share of a plan's changes to finite actions must have been tried.
_MAX_WEIGHT = 20  # In visits, so that one busy state does not stand for the behaviour everywhere.


def mostly_offline(buffer: ReplayBuffer, samples: Samples, config: Config) -> bool:
    """True while most transitions are offline data. The policy is then kept near their policy."""
    if not config.offline.guard or not buffer.mostly_logged:
        return False
    count, width = samples.observations.shape
    testable = count >= max(_FEWEST_SAMPLES, 2 * width)
    return count >= _ENOUGH_SAMPLES or (
        testable and unexplained(samples.actions, samples.observations) < _PLAIN_RULE
    )


def keep_near_behaviour(
    fit: Fit, layout: Layout, samples: Samples, rng: np.random.Generator
) -> tuple[Fit, LogReport]:
    model, config, task = fit.model, fit.config, fit.goal and fit.goal.task
    episodes = Episodes.of(samples, config.gamma, rng)
    if isinstance(model, CountModel):
        return _on_counts(fit, model, layout, samples, episodes, rng)
    assert isinstance(model, WorldModel)
    behaviour, some = imitate(model, samples, config, rng), samples[:: 1 + len(samples) // MAX_ROWS]
    usual, random = behaviour.usual(samples), _is_random(behaviour, config.offline)
    evidence = examine(fit, layout, samples, model.actions.encode(usual), random)
    supported, steps = _support(behaviour, fit.policy, some, config.offline)
    if evidence.misleading:
        steps = [0.0]
    elif random or evidence.schedule:
        steps = [1.0]

    def returns(judge: Model, acts: Sequence[Act]) -> list[np.ndarray]:
        """Of each policy and then of the behaviour policy, all with the same random numbers."""
        replay = behaviour.replay(usual, samples.actions, episodes.rows, evidence.memory, rng)
        seed = int(rng.integers(2**63))
        return [episodes.imagined(judge, fit, act, seed) for act in (*acts, replay)]

    # Each half's model judges the other half's plan at each step. Networks that went on from the
    # fit's own would remember the samples that are held out.
    parts, start = _halves(samples, rng), None if fit.kind == "network" else fit
    models = [fit_model(fit.kind, layout, part, start, task, config, rng) for part in parts]
    fits = [fit] * len(parts)
    if len(steps) > 1:
        pairs = zip(models, parts, strict=True)
        fits = [fit_policy(half, part, fit, task, config, rng)[0] for half, part in pairs]
    acts = [[_between(behaviour, f.policy, some, step).act for step in steps] for f in fits]
    found = np.array([returns(judge, acts[index ^ 1]) for index, judge in enumerate(models)])
    gains = (found[:, :-1] - found[:, :1]).mean(axis=2)
    sure = gains.mean(axis=0) > config.offline.standard_errors * gains.std(axis=0, ddof=1)
    best = (sure * gains.mean(axis=0)).argmax()

    if (step := steps[best]) < 1:  # It gets no lookahead, which would leave the log again.
        policy = _between(behaviour, fit.policy, some, step)
        with holding(asked_device, config.hardware.device):
            policy = with_fitted_critic(model, fit.plan, policy, samples, config, rng)
        fit = replace(fit, plan=fit.plan._replace(policy=policy, lookahead=0))
    whole = returns(model, [partial(fit.act, lookahead=config.settings.lookahead)])
    return fit, _report(supported, step, evidence, episodes, found[:, [best, -1]], whole)


def _report(
    supported: float,
    step: float,
    evidence: Evidence,
    episodes: Episodes,
    halves: np.ndarray,
    whole: list[np.ndarray],
) -> LogReport:
    if evidence.doubt:
        return LogReport(supported, step, np.nan, np.nan, evidence.doubt)
    return LogReport(supported, step, *episodes.gain(halves, np.array(whole), evidence.memory))


def _halves(samples: Samples, rng: np.random.Generator) -> list[Samples]:
    """Two random splits into two. The halves at `index` and `index ^ 1` belong together."""
    blocks = np.arange(len(samples)) * _BLOCKS // len(samples)
    sides = [rng.permutation(_BLOCKS)[blocks] % 2 for _ in range(2)]
    return [samples[side == half] for side in sides for half in (0, 1)]


def _support(
    behaviour: Behaviour, policy: LinearPolicy, samples: Samples, config: Offline
) -> tuple[float, list[float]]:
    """The share of states where the policy's action was tried, and the steps the log can judge."""
    masks = samples.masks if samples.masks.size else None
    usual, planned = (each.act(samples.observations, masks) for each in (behaviour.policy, policy))
    if policy.actions.continuous:
        moves, noise = planned - usual, _rms(behaviour.noise) + 1e-6
        steps = [step for step in _STEPS if (step * _rms(moves) <= config.max_move * noise).all()]
        return float((np.abs(moves) <= _TRIED * noise).all(axis=1).mean()), [0.0, *steps]
    count, changed = len(policy.actions), (planned != usual)[:, 0]
    taken, wanted = ((count * usual + a)[:, 0].astype(int) for a in (samples.actions, planned))
    tried = ~changed | (np.bincount(taken, minlength=count**2)[wanted] >= _TIMES_TRIED)
    judged = changed.any() and tried[changed].mean() >= _MOSTLY
    return float(tried.mean()), [0.0, 1.0] if judged else [0.0]


def _is_random(behaviour: Behaviour, config: Offline) -> bool:
    if (actions := behaviour.policy.actions).continuous:
        return bool((_rms(behaviour.noise) >= config.random_above / np.sqrt(3)).all())
    return bool((behaviour.noise != 0).mean() >= config.random_above * (1 - 1 / len(actions)))


def _rms(moves: np.ndarray) -> np.ndarray:
    return np.sqrt((moves**2).mean(axis=0))


def _between(
    behaviour: Behaviour, policy: LinearPolicy, samples: Samples, step: float
) -> LinearPolicy:
    if step in (0, 1):
        return policy if step else behaviour.policy
    usual, seen = behaviour.policy, samples.observations
    moves = np.pad(policy.act(seen, None) - usual.act(seen, None), ((0, 0), (1, 0)))
    return usual._replace(weights=usual.weights + regress(usual.features(seen), step * moves))


def _on_counts(
    fit: Fit,
    model: CountModel,
    layout: Layout,
    samples: Samples,
    episodes: Episodes,
    rng: np.random.Generator,
) -> tuple[Fit, LogReport]:
    """The plan or, if it loses on held-out samples, a plan among the commonest actions alone.

    A plan never takes an untried action, but one lucky sample can make a rare one look good.
    """
    config, states = fit.config, model.seen.locate(samples.observations)
    # A sample's own action is left out of what is expected of it.
    others = model.visits[states] @ model.actions.grid_encodings
    others -= model.actions.grid_encodings[model.actions.cells(samples.actions)]
    usual = others / (model.visits.sum(axis=1)[states, None] - 1).clip(1)
    evidence = examine(
        fit, layout, samples, usual, random := _visits_are_random(model, config.offline)
    )

    def solved(model: CountModel, share: float) -> Fit:
        """Among the actions taken at least this share as often as each state's commonest."""
        common = model.visits >= share * model.visits.max(axis=1, keepdims=True)
        # Among random actions the commonest is an accident, so the middle amount stands for it.
        visits = _middle_only(model) if evidence.stateless and share else model.visits * common
        return fit_policy(replace(model, visits=visits), samples, fit, None, config, rng)[0]

    def returns(judge: CountModel, fits: list[Fit]) -> list[np.ndarray]:
        """Of each fit's policy, and then of the behaviour policy."""
        return [episodes.imagined(judge, fit, act) for act in (*(f.policy.act for f in fits), None)]

    shares = [1.0] if evidence.misleading else [0.0] if random or evidence.schedule else [0.0, 0.5]
    models = [CountModel.fit(layout, half, config.counts) for half in _halves(samples, rng)]
    made = [[solved(half, share) for share in shares] for half in models]
    found = np.array([returns(judge, made[index ^ 1]) for index, judge in enumerate(models)])
    # Half of the samples make a worse plan than all of them, and that is margin enough.
    best = found[:, :-1].mean(axis=(0, 2)).argmax()
    kept = replace(fit, plan=solved(model, shares[best]).plan) if shares[best] else fit
    tried = model.visits[states, model.actions.cells(fit.policy.act(samples.observations, None))]
    supported, step, whole = float((tried > 1).mean()), float(kept is fit), returns(model, [kept])
    return kept, _report(supported, step, evidence, episodes, found[:, [best, -1]], whole)


def _middle_only(model: CountModel) -> np.ndarray:
    """(S, A) visits that leave each state only the allowed action nearest to the log's mean."""
    grid, totals = model.actions.grid, model.visits.sum(axis=0)
    distances = np.linalg.norm(grid - totals @ grid / totals.sum(), axis=1)
    nearest = best_allowed(-distances[None], model.allowed & (totals > 0))
    return np.eye(len(grid), dtype=model.visits.dtype)[nearest]


def _visits_are_random(model: CountModel, config: Offline) -> bool:
    """Whether two visits to a state took different actions about as often as random ones would."""
    totals = model.visits.sum(axis=1)
    differing = (totals**2 - (model.visits**2).sum(axis=1)) / np.maximum(totals * (totals - 1), 1)
    weights, at_random = (totals - 1).clip(0, _MAX_WEIGHT), 1 - 1 / model.allowed.sum(axis=1)
    return bool(weights @ differing >= config.random_above * weights @ at_random)
