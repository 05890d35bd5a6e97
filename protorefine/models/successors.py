"""Sparse one-step models of state-action pairs, and the finite MDP that they add up to."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from protorefine.maths.mdp.finite_mdp import FiniteMDP
from protorefine.maths.mdp.sweeps import sweep_values

_MAX_SWEEPS = 200


class Successors(NamedTuple):
    """What follows each of q pairs. Probability that is not listed leads to the absorbing state."""

    rewards: np.ndarray  # (q,)
    novelty: np.ndarray  # (q,) from 0 on the samples to 1 for an action that was never tried
    pairs: np.ndarray  # (o,) the pair of each outcome, in order
    states: np.ndarray  # (o, k) the model states that each outcome is spread over
    probabilities: np.ndarray  # (o, k)
    risks: np.ndarray | float = 0.0  # (q,) probabilities that a hidden state makes these wrong

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """R + γ P V, of shape (q,)."""
        outcomes = np.einsum("ok,ok->o", self.probabilities, values[self.states])
        return self.rewards + gamma * np.bincount(self.pairs, outcomes, len(self.rewards))

    def ending_at(self, value: float, probabilities: np.ndarray) -> Self:
        """With these (q,) probabilities, a pair pays `value` and terminates instead.

        A high value gives the optimism of R-max (Brafman and Tennenholtz 2002), and a low one the
        pessimism of MOReL (Kidambi et al. 2020). Neither depends on the rewards' units.
        """
        return self._replace(
            rewards=self.rewards + probabilities * (value - self.rewards),
            probabilities=self.probabilities * (1 - probabilities)[self.pairs, None],
        )

    def pessimistic(self, value: float, penalty: float) -> Self:
        """Pairs end at `value` now and then where samples are few, and always if there are none."""
        ends = np.where(self.novelty < 1, penalty * self.novelty + self.risks, 1.0)
        return self.ending_at(value, ends)

    def without_self_loops(self, origins: np.ndarray, gamma: float) -> Self:
        """Each action is repeated until it leaves its pair's state, which is among (q,) `origins`.

        The optimal values stay the same, and value iteration finds them in far fewer sweeps.
        """
        loops = self.probabilities * (self.states == origins[self.pairs, None])
        repeats = 1 / (1 - gamma * np.bincount(self.pairs, loops.sum(axis=1), len(origins)))
        leaving = (self.probabilities - loops) * repeats[self.pairs, None]
        return self._replace(rewards=self.rewards * repeats, probabilities=leaving)

    def under(self, policy: np.ndarray) -> Self:
        """One pair for each state, from all S·A pairs and the (S, A) probabilities of a policy."""
        return type(self)(
            (policy * self.rewards.reshape(policy.shape)).sum(axis=1),
            np.zeros(len(policy)),
            self.pairs // policy.shape[1],
            self.states,
            self.probabilities * policy.ravel()[self.pairs, None],
        )

    def iterate_values(
        self,
        allowed: np.ndarray,
        gamma: float,
        values: np.ndarray,
        tol: float,
        max_sweeps: int = _MAX_SWEEPS,
    ) -> np.ndarray:
        """Value iteration in place on (S,) `values`, if these are all S·A pairs. It returns Q."""
        starts = self.states.shape[1] * np.searchsorted(self.pairs, np.arange(allowed.size + 1))
        rewards = np.where(allowed, self.rewards.reshape(allowed.shape), -np.inf)
        discounted = gamma * self.probabilities.ravel()
        states = self.states.ravel()
        return sweep_values(starts, states, discounted, rewards, values, tol, max_sweeps)

    def kernel(self, n_states: int) -> sparse.csr_array:
        """(q, n_states) distributions. The last state is the absorbing one."""
        count = len(self.rewards)
        termination = 1 - np.bincount(self.pairs, self.probabilities.sum(axis=1), count)
        listed, ends = self.probabilities > 0, np.flatnonzero(termination > 1e-12)
        rows = np.concatenate([np.repeat(self.pairs, listed.sum(axis=1)), ends])
        columns = np.concatenate([self.states[listed], np.full(len(ends), n_states - 1)])
        entries = np.concatenate([self.probabilities[listed], termination[ends]])
        return sparse.csr_array((entries, (rows, columns)), shape=(count, n_states))

    def mdp(self, allowed: np.ndarray, gamma: float) -> FiniteMDP:
        """The MDP of these pairs, given (S, A) allowed actions, with an absorbing state added."""
        n_states, n_actions = allowed.shape
        allowed = np.vstack([allowed, np.ones(n_actions, bool)])
        rewards = np.append(self.rewards, np.zeros(n_actions))
        whole = self._replace(rewards=rewards)
        if not allowed.all():  # FiniteMDP stores a forbidden action as a poorly paid self-loop.
            kept, loops = allowed.ravel()[self.pairs], np.flatnonzero(~allowed)
            rewards[loops] = rewards[allowed.ravel()].min()
            first = np.eye(1, self.states.shape[1], dtype=np.int64).repeat(len(loops), axis=0)
            whole = whole._replace(
                pairs=np.concatenate([self.pairs[kept], loops]),
                states=np.vstack([self.states[kept], first * (loops // n_actions)[:, None]]),
                probabilities=np.vstack([self.probabilities[kept], first]),
            )
        kernel = whole.kernel(n_states + 1)
        return FiniteMDP._from_kernel(kernel, rewards.reshape(allowed.shape), gamma, allowed)
