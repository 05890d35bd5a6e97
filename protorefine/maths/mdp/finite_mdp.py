"""The sparse finite MDP, which estimators produce and everything else consumes.

Notation: S states, A actions, K features. Arrays are indexed [state, action, feature].
"""

from collections.abc import Sized
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from protorefine.files import PathLike
from protorefine.maths.arguments import checked_gamma
from protorefine.maths.mdp.file import read_model, write_model
from protorefine.maths.mdp.stored_form import kernel_from_matrices, read_table, stored_form


class FiniteMDP:
    """A discounted MDP with finitely many states and actions.

    A forbidden action is stored as a self-loop that pays the lowest allowed reward. It then
    never beats an allowed one, so distances and bounds need no special case for it.

    Attributes:
        kernel: (S·A, S) sparse; row s·A + a is the distribution of the next state.
        rewards: (S, A) expected rewards.
        allowed: (S, A) booleans.
    """

    kernel: sparse.csr_array
    rewards: np.ndarray
    allowed: np.ndarray
    gamma: float

    def __init__(self, transitions: Any, rewards: Any, gamma: float, allowed: Any = None) -> None:
        """Check and copy a model. Sparse input stays sparse.

        Args:
            transitions: an (A, S, S) array, or A matrices of shape (S, S), dense or sparse.
                Each row must sum to 1 within 1e-6, and is rescaled to sum to 1.
            rewards: (S, A) expected rewards.
            gamma: the discount, at least 0 and below 1.
            allowed: (S, A) booleans. The row and reward of a forbidden action are ignored.

        Raises:
            ValueError: naming the first state and action that are malformed.
        """
        self.gamma = checked_gamma(gamma)
        kernel = kernel_from_matrices(transitions)
        self.kernel, self.rewards, self.allowed = stored_form(kernel, rewards, allowed)

    @classmethod
    def from_env(cls, env: Any, gamma: float = 0.99) -> Self:
        """The model in `env.unwrapped.P`, the table of Gymnasium's toy-text environments.

        States keep their numbers. Terminating transitions lead to an added absorbing state with
        reward 0. An action with no outcomes listed is forbidden. Wrappers are ignored.
        """
        gamma = checked_gamma(gamma)
        inner = getattr(env, "unwrapped", env)
        table = getattr(inner, "P", None)
        if not isinstance(table, Sized):
            raise ValueError(
                f"{type(inner).__name__} has no transition table (env.unwrapped.P). Pass an "
                "environment that has one, such as gymnasium.make('FrozenLake-v1'), or train an "
                "agent and use the model that it estimates."
            )
        kernel, rewards, allowed = stored_form(*read_table(table))
        return cls._from_kernel(kernel, rewards, gamma, allowed)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read and check a model file, written by `save` or by `numpy.savez`."""
        return cls._from_kernel(*read_model(path))

    def save(self, path: PathLike) -> None:
        """Write a model file (.npz) at exactly `path`. A failure leaves any old file intact."""
        write_model(path, self.kernel, self.rewards, self.gamma, self.allowed)

    @classmethod
    def _from_kernel(
        cls,
        kernel: sparse.csr_array,
        rewards: np.ndarray,
        gamma: float,
        allowed: np.ndarray | None = None,
    ) -> Self:
        """Wrap arrays that are already in the stored form, without checking them."""
        mdp = cls.__new__(cls)
        mdp.kernel, mdp.rewards, mdp.gamma = kernel, rewards, gamma
        mdp.allowed = np.ones(rewards.shape, bool) if allowed is None else allowed
        return mdp

    def __repr__(self) -> str:
        return f"FiniteMDP({self.n_states} states, {self.n_actions} actions, gamma={self.gamma})"

    @property
    def n_states(self) -> int:
        return self.rewards.shape[0]

    @property
    def n_actions(self) -> int:
        return self.rewards.shape[1]

    @cached_property
    def transitions(self) -> tuple[sparse.csr_array, ...]:
        """One sparse (S, S) matrix per action."""
        return tuple(self.kernel[action :: self.n_actions] for action in range(self.n_actions))

    def expected(self, features: np.ndarray) -> np.ndarray:
        """E_a φ(s): (S,) or (S, K) features give (S, A) or (S, A, K)."""
        return (self.kernel @ features).reshape(self.rewards.shape + features.shape[1:])

    def q_values(self, values: np.ndarray) -> np.ndarray:
        """R_a + γ P_a V, of shape (S, A), with -inf for forbidden actions."""
        return np.where(self.allowed, self.rewards + self.gamma * self.expected(values), -np.inf)

    def chain(self, policy: np.ndarray) -> tuple[np.ndarray, Any]:
        """(R^π, P^π) of a deterministic policy, given as (S,) actions."""
        rows = np.arange(self.n_states) * self.n_actions + policy
        return self.rewards.ravel()[rows], self.kernel[rows]


def check_model(mdp: Any) -> None:
    if not isinstance(mdp, FiniteMDP):
        raise ValueError(
            f"mdp must be a FiniteMDP, not a {type(mdp).__name__}. Make one with "
            "FiniteMDP(transitions, rewards, gamma) or FiniteMDP.from_env(env)."
        )
