"""LSTD(λ), LSTDQ and LSPI on n sampled transitions, with any K features.

`features` and `next_features` are (n, K). `discounts` is one number or one per transition:
0 where the episode terminated and γ elsewhere, truncation included. γ = 1 is admitted.

Each method solves Zᵀ(Φ - ΓΦ')w = Zᵀr, with Γ the discounts and Z the features or their traces.
Where many weights do (duplicate features, too few samples), w is taken from the span of Φ's rows,
with each feature scaled to at most 1. That is the limit of a vanishing ridge, and gives no weight
to a feature seen only in next states. Where no such w solves them, the call is refused.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from protorefine.maths.arguments import checked_array, checked_count, checked_size
from protorefine.maths.limits import check_limit
from protorefine.maths.linear.fixed_features import MAX_FEATURES
from protorefine.maths.linear.least_squares import eligibility_traces, lstd_matrices

RANK_TOLERANCE = 1e-11  # singular values below this share of the largest are rounding error
TIE_TOLERANCE = 1e-9  # action values this close, relative to the largest, count as equal


@dataclass(frozen=True)
class LSPIResult:
    """How LSPI ended, and its linear action values Q(s, a) = weights[a] · φ(s).

    Attributes:
        weights: (A, K), from the last policy evaluated.
        iterations: How many policies were evaluated.
        residual: The most that the greedy policy gains over that policy at any sampled next
            state, relative to the largest action value. Zero at a fixed point.
        converged: Whether the residual is within the tolerance.
        cycle_length: How many policies LSPI was found to alternate between, or 0.
    """

    weights: np.ndarray
    iterations: int
    residual: float
    converged: bool
    cycle_length: int

    def q_values(self, features: ArrayLike) -> np.ndarray:
        """(K,) or (n, K) features give (A,) or (n, A) action values."""
        return np.asarray(features) @ self.weights.T

    def act(self, features: ArrayLike, masks: ArrayLike | None = None) -> np.ndarray:
        """The greedy actions, among those that `masks` allow."""
        allowed = True if masks is None else np.asarray(masks, bool)
        return np.where(allowed, self.q_values(features), -np.inf).argmax(axis=-1)


def lstd(
    features: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_features: ArrayLike,
    *,
    trace_decay: float = 0.0,
    starts: ArrayLike | None = None,
    ridge: float = 0.0,
) -> np.ndarray:
    """The (K,) weights of the sampled policy's value, by Boyan's LSTD(λ).

        (Σ z_t (φ_t - γ_t φ'_t)ᵀ + ridge I) w = Σ z_t r_t,    z_t = φ_t + λ γ_{t-1} z_{t-1}

    With λ = `trace_decay` above 0 the transitions must be in time order. A trace ends at a
    discount of 0 and before each of `starts`, (n,) flags of episodes' first steps. By default
    those are the steps whose features differ from the previous step's next features.
    """
    batch = _Batch(features, rewards, discounts, next_features, ridge)
    if checked_size(trace_decay, "trace_decay") > 1:
        raise ValueError(f"trace_decay must be from 0 to 1, not {trace_decay!r}.")
    traces = batch.features
    if trace_decay:
        if starts is None:
            breaks = (batch.features[1:] != batch.next_features[:-1]).any(axis=1)
        else:
            breaks = checked_array(starts, "starts", batch.rewards.shape)[1:] != 0
        traces = eligibility_traces(traces, np.where(breaks, 0, trace_decay * batch.discounts[:-1]))
    tests, span = batch.bases(traces)
    _, system = lstd_matrices(tests, batch.features, batch.discounts[:, None] * batch.next_features)
    return batch.solve(system, tests.T @ batch.rewards, span)[0]


def lstdq(
    features: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_features: ArrayLike,
    next_actions: ArrayLike,
    *,
    n_actions: int,
    ridge: float = 0.0,
) -> np.ndarray:
    """The (A, K) weights of Q for the policy that takes `next_actions` in the next states.

    This is Lagoudakis and Parr's LSTDQ with one copy of the features per action. An action that
    was never sampled gets zero weights. For other features of state and action, call `lstd`.
    """
    batch = _Batch(features, rewards, discounts, next_features, ridge)
    system = _ActionSystem(batch, actions, n_actions)
    return system.evaluate(_indices("next_actions", next_actions, len(batch.rewards), n_actions))


def lspi(
    features: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    discounts: ArrayLike,
    next_features: ArrayLike,
    *,
    n_actions: int,
    next_masks: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    ridge: float = 0.0,
    tol: float = 1e-6,
    max_iterations: int = 50,
) -> LSPIResult:
    """Lagoudakis and Parr's LSPI: LSTDQ and greedy improvement in turn, on the same samples.

    It starts from the policy that is greedy in the (A, K) `initial_weights`, zero by default,
    and takes only actions that the (n, A) `next_masks` allow. The published test for stopping is
    on the weights; here it is on the policy, so that it does not depend on the features' units.
    Cycling or reaching `max_iterations` gives a warning and `converged=False`.
    """
    batch = _Batch(features, rewards, discounts, next_features, ridge)
    system = _ActionSystem(batch, actions, n_actions)
    allowed = _allowed(next_masks, batch.discounts, n_actions)
    max_iterations, tol = checked_count(max_iterations, "max_iterations"), checked_size(tol, "tol")
    weights = np.zeros((n_actions, batch.features.shape[1]))
    if initial_weights is not None:
        weights = checked_array(initial_weights, "initial_weights", weights.shape)
    policy, _ = _improve(batch, weights, allowed, allowed.argmax(axis=1))
    first_seen: dict[int, int] = {}  # by the hash of a policy, which may be large
    for iteration in range(1, max_iterations + 1):
        first_seen[hash(policy.tobytes())] = iteration
        weights = system.evaluate(policy)
        policy, residual = _improve(batch, weights, allowed, policy)
        if residual <= max(tol, TIE_TOLERANCE):
            return LSPIResult(weights, iteration, residual, True, 0)
        if earlier := first_seen.get(hash(policy.tobytes())):
            length = iteration + 1 - earlier
            warnings.warn(
                f"LSPI cycles between {length} policies. More samples or features may settle it.",
                RuntimeWarning,
                stacklevel=2,
            )
            return LSPIResult(weights, iteration, residual, False, length)
    message = f"LSPI did not converge in {max_iterations} iterations. Raise max_iterations."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return LSPIResult(weights, max_iterations, residual, False, 0)


class _Batch:
    """Checked samples, with each feature divided by its `scale`."""

    def __init__(
        self,
        features: ArrayLike,
        rewards: ArrayLike,
        discounts: ArrayLike,
        next_features: ArrayLike,
        ridge: float,
    ) -> None:
        shape = np.shape(features)
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"features must have shape (n, K) with n, K ≥ 1, not {shape}.")
        _check_unknowns(shape[1])
        self.ridge = checked_size(ridge, "ridge")
        if np.ndim(discounts) == 0:
            discounts = np.full(shape[0], discounts)
        discounts = checked_array(discounts, "discounts", shape[:1])
        if (outside := (discounts < 0) | (discounts > 1)).any():
            row = outside.argmax()
            raise ValueError(f"discounts must be from 0 to 1, but row {row} has {discounts[row]}.")
        features = checked_array(features, "features", shape)
        next_features = checked_array(next_features, "next_features", shape)
        next_features = np.where(discounts[:, None] > 0, next_features, 0)
        self.scale = np.maximum(np.abs(features).max(axis=0), np.abs(next_features).max(axis=0))
        self.scale[self.scale == 0] = 1
        self.features, self.next_features = features / self.scale, next_features / self.scale
        self.rewards, self.discounts = checked_array(rewards, "rewards", shape[:1]), discounts

    def bases(self, traces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal bases of Z's columns and of its rows; with a ridge, Z and the identity.

        The first gives the same solutions as Z, without squaring the condition number.
        """
        if self.ridge:
            return traces, np.eye(traces.shape[1])
        left, singular, right = np.linalg.svd(traces, full_matrices=False)
        kept = singular > RANK_TOLERANCE * singular.max(initial=0)
        return left[:, kept], right[kept].T

    def solve(self, system: np.ndarray, targets: np.ndarray, span: np.ndarray) -> np.ndarray:
        """Weights within `span`, in the features' own units: a row per block of K columns."""
        scale = np.tile(self.scale, system.shape[1] // len(self.scale))
        if self.ridge:
            system = system + np.diag(self.ridge / scale**2)
        left, singular, right = np.linalg.svd(system @ span)
        # Scaled features are of order one, so a system that is all rounding error has rank 0.
        kept = singular > (0 if self.ridge else RANK_TOLERANCE * singular.max(initial=1))
        projected = left.T @ targets
        if np.linalg.norm(projected[~kept]) > 1e-6 * np.linalg.norm(self.rewards):
            raise ValueError(
                "These samples give the policy no finite value, as when it never terminates and "
                "the discount is 1. Lower the discounts, or set ridge above 0."
            )
        weights = span @ (right[kept].T @ (projected[kept] / singular[kept]))
        return (weights / scale).reshape(-1, len(self.scale))


class _ActionSystem:
    """LSTDQ's equations, built block by block so that no (n, A·K) array is needed."""

    def __init__(self, batch: _Batch, actions: ArrayLike, n_actions: int) -> None:
        _check_unknowns(checked_count(n_actions, "n_actions") * batch.features.shape[1])
        actions = _indices("actions", actions, len(batch.rewards), n_actions)
        self._batch = batch
        self._rows = [np.flatnonzero(actions == action) for action in range(n_actions)]
        bases = [batch.bases(batch.features[rows]) for rows in self._rows]
        self._tests = [tests for tests, _ in bases]
        self._span = linalg.block_diag(*(span for _, span in bases))
        blocks = list(zip(self._tests, self._rows, strict=True))
        self._present = linalg.block_diag(*(z.T @ batch.features[rows] for z, rows in blocks))
        self._targets = np.concatenate([z.T @ batch.rewards[rows] for z, rows in blocks])

    def evaluate(self, next_actions: np.ndarray) -> np.ndarray:
        future = []
        for tests, rows in zip(self._tests, self._rows, strict=True):
            discounted = self._batch.discounts[rows, None] * self._batch.next_features[rows]
            groups = (next_actions[rows] == action for action in range(len(self._rows)))
            future.append([tests[group].T @ discounted[group] for group in groups])
        return self._batch.solve(self._present - np.block(future), self._targets, self._span)


def _improve(
    batch: _Batch, weights: np.ndarray, allowed: np.ndarray, policy: np.ndarray
) -> tuple[np.ndarray, float]:
    """The greedy next actions and their largest relative gain. A tie keeps the old action."""
    values = batch.next_features @ (weights * batch.scale).T
    largest = np.abs(values[allowed]).max() or 1.0
    values = np.where(allowed, values, -np.inf)
    gains = (values.max(axis=1) - values[np.arange(len(policy)), policy]) / largest
    return np.where(gains > TIE_TOLERANCE, values.argmax(axis=1), policy), float(gains.max())


def _allowed(next_masks: ArrayLike | None, discounts: np.ndarray, n_actions: int) -> np.ndarray:
    shape = (len(discounts), n_actions)
    if next_masks is None:
        return np.ones(shape, bool)
    allowed = (checked_array(next_masks, "next_masks", shape) != 0) | (discounts == 0)[:, None]
    if (stuck := ~allowed.any(axis=1)).any():
        raise ValueError(
            f"next_masks allows no action in row {stuck.argmax()}. Allow one, or give that "
            "transition a discount of 0."
        )
    return allowed


def _check_unknowns(count: int) -> None:
    check_limit(count, MAX_FEATURES, "There would be {} weights", "Use fewer features.")


def _indices(name: str, values: ArrayLike, length: int, n_actions: int) -> np.ndarray:
    array = checked_array(values, name, (length,))
    if (wrong := ~np.isin(array, np.arange(n_actions))).any():
        raise ValueError(
            f"{name} must be whole numbers from 0 to {n_actions - 1}, but row {wrong.argmax()} "
            f"has {array[wrong.argmax()]:g}."
        )
    return array.astype(np.intp)
