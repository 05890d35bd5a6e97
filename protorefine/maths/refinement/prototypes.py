"""What Algorithm 1 leaves to its user: the prototypes, and the choices of lines 3 and 6."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from protorefine.maths.arguments import checked_count, checked_size, checked_states, real_array
from protorefine.maths.limits import check_dense, check_pairwise
from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.mdp.stored_form import normalise
from protorefine.maths.refinement.aggregation import reward_range

Activation = Callable[[np.ndarray], np.ndarray]


class Prototype:
    """A reward and a next-state distribution for each action; it need not be any state's.

    Attributes:
        rewards: (A,).
        transitions: (A, S) sparse; given dense or sparse.
    """

    def __init__(self, rewards: Any, transitions: Any) -> None:
        self.rewards = real_array(rewards, "rewards").copy()
        rows = real_array(transitions, "transitions")
        if rows.ndim != 2 or not rows.size or self.rewards.shape != rows.shape[:1]:
            raise ValueError(
                "A prototype needs rewards of shape (A,) and transitions of shape (A, S); "
                f"got {self.rewards.shape} and {rows.shape}"
            )
        if not np.isfinite(self.rewards).all():
            raise ValueError(f"A prototype's rewards must be finite; got {self.rewards}")
        self.transitions = sparse.csr_array(rows)
        normalise(self.transitions, lambda action: f"the prototype's action {action}")


def gibbs(beta: float, *, height: float = 1.0) -> Activation:
    """τ(x) = height × exp(-βx). It is 1-Lipschitz, keeping D(Γ) below d*, if height × β ≤ 1."""
    if not checked_size(beta, "beta") or not checked_size(height, "height"):
        raise ValueError(f"beta={beta} and height={height} must be positive, for τ to decrease")
    return lambda distances: height * np.exp(-beta * distances)


class Choices:
    """One layer's options, checked. `refine` describes them."""

    def __init__(self, mdp: FiniteMDP, options: Mapping[str, Any], changes: Any = None) -> None:
        names = list(options)
        if changes is not None and not (isinstance(changes, Mapping) and set(changes) <= {*names}):
            raise ValueError(f"schedule must return a dict with keys from {names}; got {changes!r}")
        options = {**options, **(changes or {})}
        self.states = checked_states(options["states"], mdp.n_states)  # ζ, as a mask
        self.epsilon = checked_size(options["epsilon"], "epsilon")
        self.activation = _checked_activation(mdp, options["activation"])
        self.prototypes = _checked_prototypes(mdp, options["prototypes"])
        self.max_prototypes = _checked_budget(mdp, options["max_prototypes"])

    def activate(self, distances: np.ndarray) -> np.ndarray:
        """τ of each distance, after checking that τ decreases over their range."""
        probe = np.linspace(0.0, distances.max(initial=0.0), 33)
        heights = real_array(self.activation(probe.copy()), "The activation's result")
        if heights.shape != probe.shape or not np.isfinite(heights).all():
            raise ValueError(
                f"activation must map an array of distances, here from 0 to {probe[-1]:g}, to "
                "finite numbers of the same shape, as gibbs(1.0) does"
            )
        if (np.diff(heights) > 0).any():
            raise ValueError(
                f"activation must decrease, as gibbs(1.0) does; it rises between distances 0 and "
                f"{probe[-1]:g}"
            )
        return np.array(self.activation(distances.copy()), float)


def _checked_activation(mdp: FiniteMDP, activation: Any) -> Activation:
    if activation is None:
        scale = reward_range(mdp) or 1.0
        return gibbs(1 / scale, height=scale)
    if not callable(activation):
        raise ValueError(f"activation must be a function, such as gibbs(1.0); got {activation!r}")
    return activation


def _checked_prototypes(mdp: FiniteMDP, prototypes: Any) -> list[int | Prototype]:
    checked = list(prototypes) if np.iterable(prototypes) else [prototypes]
    for item in checked:
        if isinstance(item, Prototype):
            if item.transitions.shape != (mdp.n_actions, mdp.n_states):
                raise ValueError(
                    f"A prototype's transitions must have shape (actions, states) = "
                    f"{(mdp.n_actions, mdp.n_states)}; got {item.transitions.shape}"
                )
        elif checked_count(item, "A prototype that is a state", 0) >= mdp.n_states:
            raise ValueError(f"Prototype {item} is not a state; give 0 to {mdp.n_states - 1}")
    return checked


def _checked_budget(mdp: FiniteMDP, budget: Any) -> int:
    if budget is None:
        check_pairwise(mdp.n_states, "Refining without max_prototypes")
    most = mdp.n_states if budget is None else checked_count(budget, "max_prototypes")
    check_dense(mdp.rewards.size, min(most, mdp.n_states), "Refining", "Lower max_prototypes.")
    return np.iinfo(np.int64).max if budget is None else most
