"""Fitting the kernel model: the normaliser, the metric, and then the expected transition."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag, orth

from protorefine.config import Config, Kernel
from protorefine.data.samples import Layout, Samples
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.actions import Actions, sampled_limits
from protorefine.models.kernel.additive_reward import AdditiveReward
from protorefine.models.kernel.dynamics import fit_dynamics, with_linear_dynamics
from protorefine.models.kernel.events import BinaryVariables, Termination
from protorefine.models.kernel.metric import improved_metric, plain_metric
from protorefine.models.kernel.model import KernelModel, MeanModel, Mode
from protorefine.models.kernel.pursuit import fit_pursuit, with_headroom
from protorefine.models.normaliser import Batch, Normaliser
from protorefine.models.support import Support
from protorefine.models.world_model import WorldModel

_SAMPLES_PER_STATE = 6  # One fit uses at most this many times `max_states` samples,
_MAX_NUMBERS = 1_000_000  # and at most this many coordinates in all.
_METRIC_SAMPLES = 1500


def fit_kernel_model(
    layout: Layout,
    samples: Samples,
    previous: WorldModel | None,
    next_values: Callable[[Samples], np.ndarray] | None,
    config: Config,
    rng: np.random.Generator,
) -> KernelModel:
    """The metric goes on from the previous model's, and must preserve (n, m) `next_values`."""
    settings, limits = config.settings, sampled_limits(samples.actions)
    seen = np.vstack([samples.observations, samples.next_observations[~samples.terminated]])
    normaliser = Normaliser.fit(layout, seen)
    metric = _carried_metric(normaliser, samples, previous if settings.learn_metric else None)
    data = Batch.of(samples, normaliser, Actions(layout, limits))
    most = min(_SAMPLES_PER_STATE * settings.max_states, _MAX_NUMBERS // len(metric))
    if len(samples) > most:
        rows = _representatives(data, metric, most, rng)
        samples, data = samples[rows], data.take(rows)
    if settings.learn_metric:
        rows = rng.permutation(len(samples))[:_METRIC_SAMPLES]
        values = next_values(samples[rows]) if next_values else None
        actions = samples.actions[rows]
        paid = functools.partial(_rewards, previous, normaliser, actions) if previous else None
        metric = improved_metric(data.take(rows), metric, values, paid, config.kernel, rng)
    else:
        metric = plain_metric(data.states, config.kernel.metric.max_rank)

    mean = fit_mean_model(data, normaliser, metric, config.kernel, rng)
    reached = np.where(data.terminated[:, None], data.states, data.next_states)
    support = Support(layout, metric, data.states, samples.actions, samples.masks)
    residuals, next_binary = _residuals(mean, normaliser, data), mean.binary.on(normaliser, reached)
    shared = layout, normaliser, support, limits
    return KernelModel(*shared, mean, residuals, next_binary, config.kernel)


def fit_mean_model(
    data: Batch,
    normaliser: Normaliser,
    metric: np.ndarray,
    config: Kernel,
    rng: np.random.Generator,
) -> MeanModel:
    binary = BinaryVariables.find(normaliser, data.take(~data.terminated), config.binary_variables)
    unusual = binary.unusual(normaliser, data.states)
    parts = [~unusual, unusual] if unusual.any() else [~unusual]
    modes = [_fit_mode(data.take(p), normaliser, binary, metric, config, rng) for p in parts]
    return MeanModel(binary, modes[0], modes[-1])


def _fit_mode(
    data: Batch,
    normaliser: Normaliser,
    binary: BinaryVariables,
    metric: np.ndarray,
    config: Kernel,
    rng: np.random.Generator,
) -> Mode:
    terminated, continuing = data.terminated, data.take(~data.terminated)
    targets, of_pairs = continuing.targets(), block_diag(metric, np.eye(data.encodings.shape[1]))
    targets[:, binary.axes] = 0
    centres = int(np.clip(config.centres_per_root * np.sqrt(len(terminated)), *config.centres))
    rewards = continuing.rewards
    dynamics = fit_dynamics(continuing, targets, metric, centres, config, rng)
    if config.linear_dynamics and len(targets):
        dynamics = with_linear_dynamics(dynamics, continuing, targets)
    mode = Mode(
        dynamics,
        binary.fit_log_odds(normaliser, continuing, of_pairs, config, rng),
        np.array([rewards.min(), rewards.max()]) if len(rewards) else np.zeros(2),
        Termination.never(len(of_pairs) + len(metric)),
    )
    # Terminations are learned from the predicted state, as some environments blank their last one.
    predicted = mode(normaliser, binary.axes, data.states, data.encodings)
    inputs = np.hstack([data.states, data.encodings, predicted.next_states])
    projection = block_diag(config.state_before_termination * of_pairs, metric)
    termination = Termination.fit(inputs, data, projection, config, rng)
    mode, inputs = mode._replace(termination=termination), inputs[~terminated]
    if config.additive_reward and len(rewards):
        additive = AdditiveReward.fit(inputs, rewards)
        return mode._replace(reward=additive, limits=additive.limits(inputs))
    # The reward reads only those differences between actions that the dynamics have kept.
    read, columns = orth(dynamics.projection[len(metric) :]), slice(len(metric), len(of_pairs))
    inputs[:, columns] = inputs[:, columns] @ read @ read.T
    pursuit = fit_pursuit(inputs, rewards, dynamics, config)
    return mode._replace(reward=pursuit, limits=with_headroom(rewards)) if pursuit else mode


def _residuals(mean: MeanModel, normaliser: Normaliser, data: Batch) -> np.ndarray:
    """(n, D + 1) of the next state and the reward, given no termination; 0 at terminal steps."""
    never = Termination.never(len(mean.usual.termination.log_odds.projection))
    usual, unusual = (mode._replace(termination=never) for mode in mean[1:])
    step = MeanModel(mean.binary, usual, unusual)(normaliser, data.states, data.encodings)
    residuals = np.column_stack([data.next_states - step.next_states, data.rewards - step.rewards])
    return residuals * ~data.terminated[:, None]


def _rewards(
    model: WorldModel, normaliser: Normaliser, actions: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """An earlier model's mean rewards, at the states of a newer normaliser."""
    return model.step(model.normaliser(normaliser.restore(states, model.layout)), actions).rewards


def _carried_metric(
    normaliser: Normaliser, samples: Samples, previous: WorldModel | None
) -> np.ndarray:
    """The previous metric on the new normalised states, which shift as the samples grow."""
    identity = np.eye(len(normaliser.columns))
    if previous is None:
        return identity
    observations = samples.observations[:: 1 + len(samples) // _METRIC_SAMPLES]
    states, embeddings = normaliser(observations), previous.embed(observations)
    states, embeddings = states - states.mean(axis=0), embeddings - embeddings.mean(axis=0)
    spread = np.linalg.norm(embeddings, 2) / np.sqrt(len(embeddings))
    return np.linalg.lstsq(states, embeddings / spread, rcond=1e-6)[0] if spread > 0 else identity


def _representatives(
    data: Batch, metric: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """About `count` rows: some that cover the samples, rare terminations, and random ones."""
    embeddings, terminal = data.embeddings(metric), np.flatnonzero(data.terminated)
    rare = terminal if len(terminal) <= count // 8 else terminal[:0]
    covering = euclidean_cover(embeddings, min(count // 6, 4000), rng)
    at_random = rng.permutation(len(embeddings))[: count - len(covering)]
    return np.unique(np.concatenate([covering, rare, at_random]))
