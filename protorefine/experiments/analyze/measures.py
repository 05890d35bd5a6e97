"""What `protorefine analyze` measures on a finite MDP."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from math import isqrt
from typing import Any

import numpy as np

from protorefine.maths.bisimulation.partition import bisimulation_partition, group_rows
from protorefine.maths.limits import MAX_PAIRWISE_STATES
from protorefine.maths.linear.projection import policy_values, project
from protorefine.maths.mdp.certificate import certify
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.mdp.solver import Solution, solve
from protorefine.maths.refinement.aggregation import (
    aggregate,
    aggregation_bound,
    lift,
    metric_from_above,
    refinement_bound,
)
from protorefine.maths.refinement.algorithm import Layer, refine
from protorefine.maths.refinement.basis_metric import state_profiles
from protorefine.maths.refinement.consistency import maximal_refinements
from protorefine.maths.refinement.cover import behaviour_distances

# Unless asked for, the metric is left out past this many classes × transitions between them.
METRIC_WORK = 5_000_000
SHOWN_STATES = 600
# The default prototype budget keeps a layer's S·A·K² operations and S·A·K entries below these.
_LAYER_STEPS, _LAYER_NUMBERS = 2_000_000_000, 20_000_000
Row = dict[str, Any]  # the figures of a partition or a layer, as report.json holds them


@dataclass(frozen=True, eq=False)
class Analysis:
    mdp: FiniteMDP
    solution: Solution
    classes: np.ndarray  # (S,) the coarsest bisimulation
    metric: np.ndarray | None  # (S, S) d*
    partitions: list[Row]
    layers: list[Row]
    last_layer: Layer
    max_prototypes: int
    shown: np.ndarray  # the states that pictures of distances show, by rising value
    shown_distances: np.ndarray  # D(Γ) of the last layer among them

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def plain_values(self) -> np.ndarray:
        """V* for display, with 0 for any value that is within the solver's error of it."""
        values = self.solution.values
        return np.where(np.abs(values) <= self.solution.error_bound, 0.0, values)


def analyse(
    mdp: FiniteMDP,
    *,
    layers: int,
    epsilon: float = 0.0,
    max_prototypes: int | None = None,
    keep_features: bool = False,
    with_metric: bool | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Analysis:
    """Solve the model, then measure each partition Πₙ and each layer against the solution."""
    budget = max_prototypes or _default_budget(mdp, layers if keep_features else 1)
    sequence = refine(
        mdp, layers, epsilon=epsilon, max_prototypes=budget, keep_features=keep_features
    )
    solution, classes = solve(mdp, _tolerance(mdp)), bisimulation_partition(mdp)
    metric = None
    if with_metric or (with_metric is None and _metric_is_cheap(mdp, classes)):
        progress("Computing the bisimulation metric (--no-metric leaves it out)")
        metric = metric_from_above(mdp)
    progress(f"Refining for {layers} layers")
    partitions = [
        {"n": n, "theorem": refinement_bound(mdp, n), **_errors(mdp, blocks, solution, metric)}
        for n, blocks in enumerate(islice(maximal_refinements(mdp), layers), start=1)
    ]
    rows = []
    for layer in sequence:
        rows.append(_layer_row(mdp, layer, solution, metric))
    shown = _shown_states(solution.values)
    profiles = state_profiles(mdp, layer.features)[shown]
    distances = behaviour_distances(profiles, profiles)
    return Analysis(
        mdp, solution, classes, metric, partitions, rows, layer, budget, shown, distances
    )


def measured_error(values: np.ndarray, solution: Solution, mdp: FiniteMDP) -> float:
    """max |values - V*|, or 0 if that is within the error of the solves that measure it."""
    error = float(np.abs(values - solution.values).max())
    return error if error > precision(mdp, solution) else 0.0


def precision(mdp: FiniteMDP, solution: Solution) -> float:
    return 2 * max(_tolerance(mdp), solution.error_bound)


def _tolerance(mdp: FiniteMDP) -> float:
    largest_value = (np.abs(mdp.rewards).max() or 1.0) / (1 - mdp.gamma)
    return float(largest_value * max(1e-10, 1e-13 / (1 - mdp.gamma)))


def _default_budget(mdp: FiniteMDP, layers_kept: int) -> int:
    pairs = mdp.rewards.size
    affordable = min(isqrt(_LAYER_STEPS // pairs), _LAYER_NUMBERS // (pairs * layers_kept))
    return max(2, min(affordable, mdp.n_states))


def _metric_is_cheap(mdp: FiniteMDP, classes: np.ndarray) -> bool:
    if mdp.n_states > MAX_PAIRWISE_STATES:
        return False
    quotient = aggregate(mdp, classes)
    return quotient.n_states * quotient.kernel.nnz <= METRIC_WORK


def _errors(mdp: FiniteMDP, blocks: np.ndarray, exact: Solution, metric: np.ndarray | None) -> Row:
    """How far the optimal values of an aggregated model are from V*, in the worst state."""
    small = solve(aggregate(mdp, blocks), _tolerance(mdp))
    values = lift(small.values, blocks)
    lifted_policy_values = policy_values(mdp, lift(small.policy, blocks), tol=_tolerance(mdp))
    bound = None if metric is None else aggregation_bound(mdp, blocks, distances=metric).max()
    return {
        "blocks": len(small.values),
        "true_error": measured_error(values, exact, mdp),
        "policy_loss": measured_error(lifted_policy_values, exact, mdp),
        "certificate": certify(mdp, values).error_bound,
        "equation_2": None if bound is None else float(bound),
    }


def _layer_row(mdp: FiniteMDP, layer: Layer, exact: Solution, metric: np.ndarray | None) -> Row:
    """The errors of fitting V* to the features, and of aggregating by nearest prototype."""
    blocks = group_rows(np.column_stack([layer.distances.argmin(axis=1), mdp.allowed]), 0.0)
    return {
        "n": layer.number,
        "prototypes": len(layer.prototypes),
        "radius": layer.radius,
        "covered": layer.covered,
        "fit_error": measured_error(project(layer.features, exact.values), exact, mdp),
        **_errors(mdp, blocks, exact, metric),
    }


def _shown_states(values: np.ndarray) -> np.ndarray:
    ranks = np.linspace(0, len(values) - 1, min(len(values), SHOWN_STATES)).round().astype(int)
    return np.argsort(values, kind="stable")[ranks]
