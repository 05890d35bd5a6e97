"""Training the networks with JAX: the dynamics, then the reward and the terminations.

Each fit goes on from the weights of the last. All randomness comes from the agent's own generator.
"""

import functools
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from protorefine.config import Network, Training
from protorefine.data.paths import following
from protorefine.data.samples import Layout, Samples
from protorefine.models.actions import Actions, sampled_limits
from protorefine.models.kernel.regression import Ridge
from protorefine.models.network.availability import abandoned
from protorefine.models.network.columns import chosen_columns, estimates_of_unread
from protorefine.models.network.device import computing
from protorefine.models.network.model import LOG_ODDS, Ensemble, NetworkModel, Networks, Thresholds
from protorefine.models.network.noise import residual_noise
from protorefine.models.network.subspace import active_subspace
from protorefine.models.normaliser import Batch, Normaliser, is_binary
from protorefine.models.pessimism import can_fall
from protorefine.models.support import Support

_CHUNK = 50  # Steps in one compiled call. Ctrl-C is heard between calls.
_MAX_DRIFT = 3.0  # In usual changes. An untrained member would lead itself far from any sample.
_MAX_CORRECTED = 20_000  # The latest samples, on which the reward's second member is fitted.
_NOISE_PATHS = 300  # The noise is drawn from the residuals along this many paths.
_SUPPORT = 4000  # Samples that are kept to tell where the data lies.


def fit_network_model(
    layout: Layout,
    samples: Samples,
    previous: NetworkModel | None,
    config: Network,
    rng: np.random.Generator,
) -> NetworkModel:
    limits, terminated = sampled_limits(samples.actions), samples.terminated
    columns, chosen_at = chosen_columns(layout, samples, previous, config.columns)
    normaliser = Normaliser.of_columns(layout, samples, columns)
    data = Batch.of(samples, normaliser, Actions(layout, limits))
    start = previous.carried_over(normaliser) if previous else None
    ensemble = _fit_steps(samples, data, normaliser, start, config, rng)
    if terminated.any():
        termination = _fit_termination(ensemble, data, start and start.termination, config, rng)
        ensemble = ensemble._replace(termination=termination)
    ensemble = ensemble._replace(reward=_with_rare_costs(ensemble, data.take(~terminated), rng))
    metric = active_subspace(ensemble, data, config.max_rank, rng)
    kept = rng.permutation(len(samples))[:_SUPPORT]
    support = Support(layout, metric, data.states[kept], samples.actions[kept], samples.masks[kept])
    estimates = estimates_of_unread(normaliser, samples.observations)
    return NetworkModel(layout, normaliser, support, limits, ensemble, estimates, chosen_at)


def _fit_steps(
    samples: Samples,
    data: Batch,
    normaliser: Normaliser,
    start: Ensemble | None,
    config: Network,
    rng: np.random.Generator,
) -> Ensemble:
    """The dynamics, their noise and the reward: all that imagined steps need until they end."""
    terminated = samples.terminated
    inputs, changes = np.hstack([data.states, data.encodings]), data.next_states - data.states
    # A terminal reward follows another law, so the step before stands in for a terminal step.
    rows = np.arange(len(samples))
    usual_rows = np.maximum.accumulate(np.where(terminated & ~samples.starts, 0, rows))
    rewards, low, high = data.rewards[usual_rows], normaliser.low, normaliser.high
    binary = is_binary(data.next_states, low, high) & config.binary_variables
    mean = np.append(changes.mean(axis=0), rewards.mean())
    scale = np.append(changes.std(axis=0), np.abs(rewards - mean[-1]).mean())
    # A change that never varies has no scale, and would make the other networks' inputs huge.
    units = np.where(binary | (scale[:-1] < 1e-6), 1, scale[:-1])

    targets = np.where(binary, 2 * data.next_states > low + high, (changes - mean[:-1]) / units)
    ahead, before = following(samples), start and start.dynamics
    dynamics = _fit_dynamics(inputs, targets, ahead, binary, units, before, config, rng)
    steps = np.hstack([inputs, changes / units])[usual_rows]
    normalised = (rewards - mean[-1]) / (scale[-1] or 1)
    reward = _fit_reward(steps, normalised, start and _first(start.reward), config, rng)

    paths = _paths(ahead, (_NOISE_PATHS,), config.noise_steps, rng)
    falls = can_fall(samples)
    lasting = falls and config.noise_steps > 0
    on_paths = inputs[paths], targets[paths]
    noise, usual_error = residual_noise(dynamics, *on_paths, binary, config.min_noise, lasting, rng)
    explained = terminated & config.termination_thresholds
    last = data.rewards[terminated] if terminated.any() else np.zeros(1)
    reward_range = rewards.min(), rewards.max() + config.reward_headroom * rewards.std()
    return Ensemble(
        dynamics,
        reward,
        None,
        Thresholds.fit(data._replace(terminated=explained)),
        binary,
        mean,
        scale,
        units,
        noise,
        usual_error,
        0.0 if falls and config.falls_suffice else config.uncertainty,
        np.column_stack([[low, high], reward_range]),
        np.array([last.min(), last.max()]),
    )


def _paths(
    ahead: np.ndarray, shape: tuple[int, ...], length: int, rng: np.random.Generator
) -> np.ndarray:
    """(length, *shape) consecutive rows. `ahead` has the row that follows each, or -1."""
    rows = rng.integers(len(ahead), size=(max(length, 1), *shape))
    # A quarter come from the latest fifth, which is where the policy now goes.
    rows[..., ::4] = len(ahead) - 1 - rows[..., ::4] // 5
    for step in range(1, length):  # A path that has ended starts again elsewhere.
        later = ahead[rows[step - 1]]
        rows[step] = np.where(later < 0, rows[step], later)
    return rows


def _fit_dynamics(
    inputs: np.ndarray,
    targets: np.ndarray,
    ahead: np.ndarray,
    binary: np.ndarray,
    units: np.ndarray,
    start: Networks | None,
    config: Network,
    rng: np.random.Generator,
) -> Networks:
    """On short paths of samples."""
    inputs, targets = inputs.astype(np.float32), targets.astype(np.float32)
    constants = np.tile(binary, (_CHUNK, 1)), np.tile(units.astype(np.float32), (_CHUNK, 1))
    training = config.dynamics.grown(len(inputs))

    def batches() -> tuple[np.ndarray, ...]:
        rows = _paths(ahead, (_CHUNK, training.batch), config.multi_step, rng).swapaxes(0, 1)
        return inputs[rows], targets[rows], ahead[rows, None] >= 0, *constants

    sizes = [inputs.shape[1], *training.hidden, 2 * len(binary)]
    start = start or _new_networks(config.members, sizes, rng)
    return _trained(start, _dynamics_loss, (config.huber_delta,), batches, training)


def _dynamics_loss(
    delta: float,
    networks: Networks,
    inputs: Any,
    targets: Any,
    continues: Any,
    binary: Any,
    units: Any,
) -> Any:
    """Each member starts a step as far from the sample as it has drifted, and must come back.

    This trains on the model's own predictions (Venkatraman et al. 2015). Otherwise rollouts reach
    states that cannot occur, such as a sine and a cosine off their circle, where errors grow.
    Drift is measured from the members' mean. From the sample it would include the environment's
    noise, which the next action responds to, and that action would get the blame for it.

    `inputs`, `targets` and `continues` are (steps, paths, ·). `binary` and `units` are (D,).
    """
    to_inputs = jnp.eye(len(binary), inputs.shape[-1])  # The action's columns do not drift.
    total, drift = 0.0, jnp.zeros_like(targets[0])
    for step in range(len(inputs)):
        drifted = inputs[step] + (drift * units) @ to_inputs
        means, errors = jnp.split(networks(drifted), 2, axis=-1)
        residuals = drift + means - targets[step]
        losses = optax.huber_loss(residuals, delta=delta) / delta
        fixed = jax.lax.stop_gradient(residuals)
        if step == 0:
            losses += 0.3 * (errors - jnp.abs(fixed).clip(max=2)) ** 2
        entropies = optax.sigmoid_binary_cross_entropy(LOG_ODDS * means, targets[step])
        # Later steps count less, since their errors have added up.
        total += jnp.where(binary, entropies, losses).mean() / (1 + step) ** 0.5
        drift = (fixed - fixed.mean(axis=0)).clip(-_MAX_DRIFT, _MAX_DRIFT)
        drift = drift * continues[step] * ~binary
    return total


def _fit_reward(
    steps: np.ndarray,
    targets: np.ndarray,
    start: Networks | None,
    config: Network,
    rng: np.random.Generator,
) -> Networks:
    """It reads the change of state too, so a plan is never paid for progress it did not make."""
    steps, targets = steps.astype(np.float32), targets.astype(np.float32)
    training = config.reward.grown(len(steps))

    def batches() -> tuple[np.ndarray, ...]:
        rows = rng.integers(len(steps), size=(_CHUNK, training.batch))
        return steps[rows], targets[rows]

    start = start or _new_networks(1, [steps.shape[1], *training.hidden, 1], rng)
    return _trained(start, _reward_loss, (config.huber_delta,), batches, training)


def _reward_loss(delta: float, networks: Networks, steps: Any, targets: Any) -> Any:
    return optax.huber_loss(networks(steps)[0, :, 0], targets, delta=delta).mean() / delta


def _with_rare_costs(ensemble: Ensemble, data: Batch, rng: np.random.Generator) -> Networks:
    """The reward network, and a second member for the mean of what imagined steps leave unpaid.

    The first ignores a rare cost, or puts it down to a jump that no rollout makes. The second has
    the same hidden layers without the change of state, and a last layer from ridge regression.
    """
    first, data = ensemble.reward, data.take(np.arange(len(data.rewards))[-_MAX_CORRECTED:])
    if len(data.rewards) < 2:
        return first
    inputs, noise = (
        np.hstack([data.states, data.encodings]),
        ensemble.draw_noise(len(data.rewards), rng),
    )
    unpaid = (
        data.rewards
        - ensemble._replace(termination=None).sample(data.states, data.encodings, noise).rewards
    )
    second = jax.tree.map(np.copy, first)
    second.weights[0][:, inputs.shape[1] :] = second.skip[:] = 0
    hidden = second.hidden(np.hstack([inputs, data.states]))[0]
    found, offset, _ = Ridge(np.hstack([hidden, inputs])).solve(
        unpaid[:, None] / (ensemble.scale[-1] or 1), True
    )
    second.weights[-1][0], second.skip[0, : inputs.shape[1]] = np.split(found, [hidden.shape[1]])
    second.biases[-1][:] = offset
    return jax.tree.map(lambda *parts: np.concatenate(parts), first, second)


def _first(networks: Networks) -> Networks:
    return jax.tree.map(lambda part: part[:1], networks)


def _fit_termination(
    ensemble: Ensemble,
    data: Batch,
    start: Networks | None,
    config: Network,
    rng: np.random.Generator,
) -> Networks:
    """The probability of the terminations that no threshold explains, and the reward of all.

    It is trained on imagined next states, which are all that a rollout has. Without their noise,
    plans would steer by differences that the model cannot really predict.
    """
    terminated, training = data.terminated, config.termination.grown(len(data.terminated))
    noise = ensemble.draw_noise(len(terminated), rng)
    imagined = ensemble.sample(data.states, data.encodings, noise).next_states
    steps = np.hstack([imagined, data.encodings, (imagined - data.states) / ensemble.change_units])
    least, most = ensemble.terminal_rewards
    shares = np.clip((data.rewards - least) / (most - least or 1.0), 0, 1)
    # Terminations are rare, so they and the steps before them are drawn more often. Importance
    # weights undo that.
    odds = 6 + (1.0 * terminated + np.roll(terminated, -1)) / terminated.mean()
    weights = 1 / odds
    weights /= np.average(weights, weights=odds)
    weights *= ensemble.thresholds.log_odds(data.next_states) <= 0
    columns = [part.astype(np.float32) for part in (steps, terminated, shares, weights)]

    def batches() -> tuple[np.ndarray, ...]:
        rows = rng.choice(len(terminated), (_CHUNK, training.batch), p=odds / odds.sum())
        return tuple(column[rows] for column in columns)

    start = start or _new_networks(1, [steps.shape[1], *training.hidden, 2], rng)
    return _trained(start, _termination_loss, (), batches, training)


def _termination_loss(
    networks: Networks, steps: Any, terminated: Any, shares: Any, weights: Any
) -> Any:
    (log_odds, share), loss = networks(steps)[0].T, optax.sigmoid_binary_cross_entropy
    return (weights * loss(log_odds, terminated) + 0.1 * terminated * loss(share, shares)).mean()


def _new_networks(members: int, sizes: list[int], rng: np.random.Generator) -> Networks:
    weights = [rng.normal(0, width**-0.5, (members, width, out)) for width, out in pairwise(sizes)]
    weights[-1] *= 0.1
    biases = tuple(np.zeros((members, 1, out)) for out in sizes[1:])
    skip = np.zeros((members, sizes[0], sizes[-1]))
    return jax.tree.map(np.float32, Networks(tuple(weights), biases, skip))


def _trained(
    networks: Networks,
    loss: Callable[..., Any],
    constants: tuple[float, ...],
    batches: Callable[[], Any],
    training: Training,
) -> Networks:
    """AdamW (Loshchilov and Hutter 2019), at a rate that rises briefly and then falls to 0."""
    chunks = -(-training.steps // _CHUNK)
    progress = np.linspace(0, 1, chunks * _CHUNK, dtype=np.float32)
    rates = training.rate * np.minimum(10 * progress, 1.02 - progress)
    with computing("training"):
        state = networks, optax.adamw(1.0).init(networks)
        for chunk in rates.reshape(-1, _CHUNK):
            if (event := abandoned.get()) and event.is_set():
                raise CancelledError
            state = _descend(loss, constants, training.weight_decay, state, chunk, batches())
            jax.block_until_ready(state)
    return jax.tree.map(np.array, state[0])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _descend(
    loss: Callable[..., Any],
    constants: tuple[float, ...],
    weight_decay: float,
    state: Any,
    rates: Any,
    batches: Any,
) -> Any:
    def step(state: Any, given: Any) -> tuple[Any, None]:
        (networks, moments), (rate, batch) = state, given
        gradients = jax.grad(functools.partial(loss, *constants))(networks, *batch)
        optimiser = optax.adamw(rate, b2=0.99, weight_decay=weight_decay)
        changes, moments = optimiser.update(gradients, moments, networks)
        return (optax.apply_updates(networks, changes), moments), None

    return jax.lax.scan(step, state, (rates, batches))[0]
