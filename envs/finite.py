"""Any finite MDP as a Gymnasium environment, and the registered ones."""

from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from protorefine.envs import models
from protorefine.envs.base import AGENT, GOAL, OBSTACLE, DrawnEnv
from protorefine.maths.mdp.finite_mdp import FiniteMDP, check_model

Outcome = tuple[float, int, float, bool]


class FiniteMDPEnv(DrawnEnv):
    """Sample a `FiniteMDP`. Each step pays the expected reward of its state and action.

    An episode terminates on entering an absorbing state with reward 0, so discounted returns
    match the MDP's values. If the MDP forbids actions, each `info` has an `action_mask`, and a
    forbidden action is a self-loop with the lowest reward.

    Args:
        mdp: The model. Its discount plays no part.
        start: The first state, or (S,) probabilities. By default, any state that is not terminal.

    Attributes:
        P: The exact table, as Gymnasium's toy-text tasks give it: `P[state][action]` lists
            (probability, next state, reward, terminated). It is built on first use.
        initial_state_distrib: (S,) probabilities of the first state.
    """

    def __init__(
        self, mdp: FiniteMDP, start: ArrayLike | None = None, render_mode: str | None = None
    ) -> None:
        check_model(mdp)
        super().__init__(mdp.n_actions, render_mode)
        self.mdp = mdp
        self.observation_space = Discrete(mdp.n_states)
        self._terminal = _terminal_states(mdp)
        self._masked = not mdp.allowed.all()
        self.initial_state_distrib = _start_probabilities(start, self._terminal)
        self._start_cumulative = self.initial_state_distrib.cumsum()
        self._state = 0

    @cached_property
    def P(self) -> dict[int, dict[int, list[Outcome]]]:
        actions = range(self.mdp.n_actions)
        return {
            state: {action: self._outcomes(state, action) for action in actions}
            for state in range(self.mdp.n_states)
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._draw(self._start_cumulative)
        return self._state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self._outcomes(self._state, self._index(action))
        drawn = self._draw(np.cumsum([probability for probability, *_ in outcomes]))
        _, self._state, reward, terminated = outcomes[drawn]
        return self._state, reward, terminated, False, self._info()

    def action_masks(self) -> np.ndarray:
        """Which actions the current state allows."""
        return self.mdp.allowed[self._state].copy()

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.action_masks().astype(np.int8)} if self._masked else {}

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))

    def _outcomes(self, state: int, action: int) -> list[Outcome]:
        kernel, row = self.mdp.kernel, state * self.mdp.n_actions + action
        entries = slice(kernel.indptr[row], kernel.indptr[row + 1])
        reward = float(self.mdp.rewards[state, action])
        pairs = zip(kernel.data[entries].tolist(), kernel.indices[entries].tolist(), strict=True)
        return [(p, successor, reward, bool(self._terminal[successor])) for p, successor in pairs]

    @cached_property
    def _cells(self) -> np.ndarray:
        """The square map that is drawn: each cell's state, or -1."""
        side = isqrt(self.mdp.n_states - 1) + 1
        states = np.arange(side**2).reshape(side, side)
        return np.where(states < self.mdp.n_states, states, -1)

    def _shapes(self, pixels: np.ndarray) -> list[tuple[np.ndarray, tuple[int, int, int]]]:
        cells = (pixels * len(self._cells)).astype(int)
        states = self._cells[::-1][cells[..., 1], cells[..., 0]]
        return [
            (self._terminal[states], GOAL),
            (states < 0, OBSTACLE),
            (states == self._state, AGENT),
        ]


def _terminal_states(mdp: FiniteMDP) -> np.ndarray:
    entries = mdp.kernel.tocoo()
    sources = entries.row // mdp.n_actions
    terminal = ((mdp.rewards == 0) | ~mdp.allowed).all(axis=1)
    terminal[sources[(sources != entries.col) & (entries.data > 0)]] = False
    return terminal


def _start_probabilities(start: ArrayLike | None, terminal: np.ndarray) -> np.ndarray:
    if start is None:
        weights = terminal if terminal.all() else ~terminal
        return weights / weights.sum()
    given = np.asarray(start)
    if given.ndim == 0 and given.dtype.kind in "iu":
        given = np.arange(len(terminal)) == given
    is_distribution = given.dtype.kind in "biuf" and given.shape == terminal.shape
    if not (is_distribution and (given >= 0).all() and abs(given.sum() - 1) < 1e-6):
        raise ValueError(
            f"start must be a state from 0 to {len(terminal) - 1}, or one probability for each "
            f"state with a sum of 1, not {start!r}."
        )
    return given / given.sum()


def make_finite(
    mdp: FiniteMDP | None = None, start: ArrayLike | None = None, render_mode: str | None = None
) -> FiniteMDPEnv:
    """The given MDP. Without one, the four-state chain walk stands in as an example."""
    return FiniteMDPEnv(models.chain_walk(4) if mdp is None else mdp, start, render_mode)


def make_generated(
    model: str, start: ArrayLike | None = None, render_mode: str | None = None, **options: Any
) -> FiniteMDPEnv:
    """The MDP that the function of `models` with this name builds from the options."""
    return FiniteMDPEnv(getattr(models, model)(**options), start, render_mode)


def make_boyan_chain(
    n_states: int = 13, start: ArrayLike | None = None, render_mode: str | None = None
) -> FiniteMDPEnv:
    """Boyan's chain, starting in its highest state."""
    mdp = models.boyan_chain(n_states)
    return FiniteMDPEnv(mdp, n_states - 1 if start is None else start, render_mode)


def make_four_rooms(
    size: int = 11, start: ArrayLike | None = 0, render_mode: str | None = None, **options: Any
) -> FiniteMDPEnv:
    """Four rooms, starting in the corner opposite the goal and drawn with its walls."""
    env = FiniteMDPEnv(models.four_rooms(size, **options), start, render_mode)
    env._cells = models.four_rooms_cells(size)
    return env


# `gym.make` reads the entry point's render modes to decide whether to add a window.
for _maker in (make_finite, make_generated, make_boyan_chain, make_four_rooms):
    _maker.metadata = FiniteMDPEnv.metadata  # type: ignore[union-attr]
