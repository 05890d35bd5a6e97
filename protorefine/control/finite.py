"""From a finite model to its values and a linear policy, for each choice of basis."""

import numpy as np

from protorefine.config import Config
from protorefine.control.plan import Plan, PlanMetrics
from protorefine.control.policy import LinearPolicy, Lookup
from protorefine.data.samples import Samples
from protorefine.maths.linear.fixed_features import (
    fourier_features,
    fourier_frequencies,
    rbf_features,
)
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.neighbours import spacing
from protorefine.maths.refinement import layers
from protorefine.maths.refinement.cover import euclidean_cover
from protorefine.models.counts.model import CountModel
from protorefine.models.pessimism import Objective
from protorefine.models.successors import Successors
from protorefine.settings import Settings

TOLERANCE = 1e-4  # Of one step's reward.

# A basis that must span the values without Krylov features gets more than `n_prototypes`.
_ALONE_FACTOR, _MAX_ALONE = 8, 1024


def plan_on_counts(
    model: CountModel,
    samples: Samples,
    previous: LinearPolicy | None,
    config: Config,
    rng: np.random.Generator,
) -> tuple[Plan, PlanMetrics]:
    observations = model.seen.observations
    start = previous.outputs(observations)[:, 0] if previous else np.zeros(len(observations))
    objective = _objective(samples, config.gamma, start.min() if previous else np.inf)
    mdp, embeddings = pessimistic_mdp(model, objective, config), model.embed(observations)
    tol = TOLERANCE * objective.scale
    solved = solve_finite(mdp, embeddings, np.append(start, 0), config.settings, tol, rng)
    cover = solved.prototypes
    metrics = PlanMetrics(
        len(cover.states),
        solved.layers,
        solved.converged,
        cover.radius if len(cover.states) else None,
        solved.residual,
        len(observations),
        solved.guarded / max(solved.layers, 1),
    )
    return Plan(_lookup_policy(model, solved.values, objective, config), objective), metrics


def solve_finite(
    mdp: FiniteMDP,
    embeddings: np.ndarray,
    start: np.ndarray,
    settings: Settings,
    tol: float,
    rng: np.random.Generator,
) -> layers.Plan:
    """From (S,) values. The (S - 1, r) embeddings leave out the absorbing state, which is last."""
    basis, alone = settings.basis, min(_ALONE_FACTOR * settings.n_prototypes, _MAX_ALONE)
    if basis in ("refined", "krylov"):
        return layers.guarded_lspi(mdp, start, settings.n_prototypes * (basis == "refined"), tol)
    if basis == "tabular":
        return layers.tabular_iteration(mdp, start, tol)
    if basis == "prototypes":
        return layers.projected_lspi(mdp, _soft_cells, alone, tol)
    phi = _fourier(embeddings, alone) if basis == "fourier" else _radial(embeddings, alone, rng)
    phi = np.vstack([phi, np.zeros(phi.shape[1])])
    return layers.projected_lspi(mdp, lambda _: phi, 0, tol)


def pessimistic_successors(model: CountModel, objective: Objective, config: Config) -> Successors:
    return model.all_successors.pessimistic(objective.pessimistic, config.novelty_penalty)


def pessimistic_mdp(model: CountModel, objective: Objective, config: Config) -> FiniteMDP:
    """The MDP that the policy solves. It forbids untried actions wherever one was tried."""
    tried = model.allowed & (model.visits > 0)
    allowed = np.where(tried.any(axis=1, keepdims=True), tried, model.allowed)
    return pessimistic_successors(model, objective, config).mdp(allowed, objective.gamma)


def _objective(samples: Samples, gamma: float, lowest_value: float) -> Objective:
    """An untried action is worth the least of the mean reward for ever, of the worst termination,
    and of the previous fit's lowest value."""
    others, last = samples.rewards[~samples.terminated], samples.rewards[samples.terminated]
    lasting = others.mean() / (1 - gamma) if len(others) else np.inf
    return Objective.of(samples, gamma)._replace(
        pessimistic=float(min(lasting, last.min(initial=np.inf), lowest_value)),
        scale=float(np.abs(samples.rewards).mean()) or 1.0,
    )


def _lookup_policy(
    model: CountModel, values: np.ndarray, objective: Objective, config: Config
) -> LinearPolicy:
    untried, successors = model.visits == 0, pessimistic_successors(model, objective, config)
    q_values = successors.backup(values, objective.gamma).reshape(untried.shape)
    # An untried action comes last.
    lowest = np.where(untried, objective.pessimistic, q_values).min(axis=1, keepdims=True)
    q_values = np.where(untried, lowest - objective.scale, q_values)
    outputs = np.column_stack([values[:-1], q_values])
    rounded = (outputs / (TOLERANCE * objective.scale)).round()
    keys = np.hstack([rounded, np.argsort(-q_values, axis=1, kind="stable")])
    _, prototypes, classes = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    lookup = Lookup(model.seen, classes.ravel(), prototypes)
    return LinearPolicy(model.seen.normaliser, lookup, outputs[prototypes], model.actions)


def _soft_cells(prototypes: layers.Prototypes) -> np.ndarray:
    """τ(x) = exp(-βx), sharp at the cover's radius and normalised; one-hot for an exact cover."""
    gaps = prototypes.distances - prototypes.distances.min(axis=1, keepdims=True)
    weights = np.exp(-3 * gaps / prototypes.radius) if prototypes.radius else 1.0 * (gaps == 0)
    return weights / weights.sum(axis=1, keepdims=True)


def _fourier(embeddings: np.ndarray, size: int) -> np.ndarray:
    unit = (embeddings - embeddings.min(axis=0)) / np.maximum(np.ptp(embeddings, axis=0), 1e-12)
    return fourier_features(unit, fourier_frequencies(unit.shape[1], min(size, len(unit))))


def _radial(embeddings: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    centres = embeddings[euclidean_cover(embeddings, size, rng)]
    radial = rbf_features(embeddings, centres, spacing(centres) or 1.0)
    return np.column_stack([np.ones(len(embeddings)), radial])
