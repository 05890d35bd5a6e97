"""What a fit foresaw, against what happened."""

from dataclasses import replace

import numpy as np

from protorefine.data.paths import following
from protorefine.data.samples import Samples
from protorefine.learner.fit import Controller, Fit
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import Model, WorldModel, prediction_error

HORIZON = 10
_PATHS = 64
_FEWEST, _MOST = 100, 1000  # of the latest samples, on which promises are checked
_BLOCKS = 20
_SURE = 5.0  # standard errors
_SHORTFALL = 0.5  # a step, in mean sizes of a reward


def held_out_scores(policy: Controller, unseen: Samples, gamma: float) -> dict[str, float | None]:
    """How a fit does on samples that came after it."""
    unseen = unseen[-_MOST:]
    promised, ahead = _values(policy, unseen)
    model, known = getattr(policy, "model", None), np.isfinite(promised)
    returns = _returns(unseen, ahead, gamma)
    known &= np.isfinite(returns)
    return {
        "multi_step_error": model and multi_step_error(model, unseen),
        "predicted_return": float(promised[known].mean()) if known.any() else None,
        "realised_return": float(returns[known].mean()) if known.any() else None,
    }


def broken_promise(policy: Controller, samples: Samples, gamma: float) -> str | None:
    if len(samples) < _FEWEST:
        return None
    latest = samples[-min(max(len(samples) // 5, _FEWEST), _MOST) :]
    promised, ahead = _values(policy, latest)
    # If Q is right these have mean 0 whoever chose the actions, so exploring does not count.
    td_errors = latest.rewards + gamma * ahead - promised
    if len(td_errors := td_errors[np.isfinite(td_errors)]) < _BLOCKS:
        return None
    # Neighbouring steps err alike, so the uncertainty comes from whole stretches.
    means = np.array([block.mean() for block in np.array_split(td_errors, _BLOCKS)])
    margin = _SURE * means.std(ddof=1) / np.sqrt(_BLOCKS)
    size = max(np.abs(samples.rewards).mean(), np.abs(latest.rewards).mean())
    if -td_errors.mean() <= max(margin, _SHORTFALL * size) or not size:
        return None
    return (
        f"The model promises what the environment does not pay: the last {len(latest):,} steps "
        f"each turned out {-td_errors.mean():.3g} worse than predicted, where a reward's usual "
        f"size is {size:.3g}. Judge the policy by evaluating it, not by its values, and collect "
        "more samples."
    )


def multi_step_error(model: Model, samples: Samples) -> float | None:
    """The model's error of the state after `HORIZON` recorded actions, or the most there are."""
    samples = samples[~samples.terminated]
    ahead, paths = following(samples), np.arange(len(samples))[:, None]
    if not len(samples):
        return None
    while paths.shape[1] < HORIZON and (going := ahead[paths[:, -1]] >= 0).any():
        paths = np.column_stack([paths[going], ahead[paths[going, -1]]])
    steps = [samples[rows] for rows in paths[:: 1 + len(paths) // _PATHS].T]
    if isinstance(model, CountModel):
        return 1 - _probability_of_arriving(model, steps)
    imagined = steps[0].observations
    for step in steps:
        predicted = model.predict(replace(step, observations=imagined))
        imagined = predicted.next_observations
    whole = replace(steps[-1], observations=steps[0].observations)
    return prediction_error(predicted, whole, model).relative()


def terminating_share(fit: Fit, starts: np.ndarray, length: int) -> float:
    """The probability in the model that the greedy policy terminates within `length` steps."""
    model = fit.model
    if isinstance(model, CountModel):
        seen = model.seen.observations
        moves, surviving = model.successors(seen, fit.act(seen, None, 0)), np.ones(len(seen))
        for _ in range(length):
            flows = moves.probabilities[:, 0] * surviving[moves.states[:, 0]]
            surviving = np.bincount(moves.pairs, flows, len(seen)) + moves.novelty
        return 1 - float(surviving[model.seen.locate(starts)].mean())
    assert isinstance(model, WorldModel)
    states, surviving = model.normaliser(starts), np.ones(len(starts))
    rng = np.random.default_rng(0)
    for _ in range(length):
        step = model.step(states, fit.act(model.observations(states), None, None), rng)
        states, surviving = step.next_states, surviving * step.continuation
    return 1 - float(surviving.mean())


def _probability_of_arriving(model: CountModel, steps: list[Samples]) -> float:
    """The mean over paths of the probability that their actions lead to their last state."""
    probabilities = np.zeros((len(steps[0]), len(model.seen.observations)))
    probabilities[np.arange(len(probabilities)), model.seen.locate(steps[0].observations)] = 1
    for step in steps:
        paths, states = np.nonzero(probabilities > 1e-4)
        moves = model.successors(model.seen.observations[states], step.actions[paths])
        flows = probabilities[paths, states][moves.pairs] * moves.probabilities[:, 0]
        probabilities = np.zeros_like(probabilities)
        np.add.at(probabilities, (paths[moves.pairs], moves.states[:, 0]), flows)
    last = steps[-1].next_observations
    ends = model.seen.locate(last)
    known = (model.seen.observations[ends] == last).all(axis=1)
    return float((known * probabilities[np.arange(len(ends)), ends]).mean())


def _values(policy: Controller, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Q(x, a) of each step, and Q(x', π(x')), which is 0 after a termination. NaN if unknown."""
    after, masks = samples.next_observations, samples.next_masks
    chosen = policy.act(after, masks if masks.shape[1] else None, 0)
    ahead = np.where(samples.terminated, 0, policy.one_step_values(after, chosen))
    values = np.array([policy.one_step_values(samples.observations, samples.actions), ahead])
    values[np.isinf(values)] = np.nan
    return values[0], values[1]


def _returns(samples: Samples, ahead: np.ndarray, gamma: float) -> np.ndarray:
    """The discounted rewards from each step on. Where they break off, `ahead` is the rest."""
    returns = samples.rewards + gamma * ahead
    for row, later in reversed(list(enumerate(following(samples).tolist()))):
        if later >= 0:
            returns[row] = samples.rewards[row] + gamma * returns[later]
    return returns
