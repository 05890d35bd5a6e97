"""Linear systems with quadratic costs, whose reference is the linear-quadratic regulator."""

import numpy as np
from gymnasium.spaces import Box
from scipy import linalg

from protorefine.envs.families.base import Family

ACTION_LIMIT = 2


def lqr_gain(
    dynamics: np.ndarray, inputs: np.ndarray, weights: np.ndarray, effort: float
) -> np.ndarray:
    """K, such that u = -K x minimises Σ xᵀ Q x + effort |u|² where x' = A x + B u."""
    action_weights = effort * np.eye(inputs.shape[1])
    value = linalg.solve_discrete_are(dynamics, inputs, weights, action_weights)
    return np.linalg.solve(action_weights + inputs.T @ value @ inputs, inputs.T @ value @ dynamics)


class Regulator(Family):
    """Bring a noisy linear system to rest. Each sensor has its own unit and its own zero."""

    length = 60

    def _draw(self, rng: np.random.Generator) -> Box:
        size = int(rng.integers(2, 9))
        axes = int(rng.integers(1, min(size, 3) + 1))
        coupling = rng.normal(size=(size, size))
        rotation = 0.2 * (coupling - coupling.T) / np.sqrt(size)
        self.dynamics = linalg.expm(rotation - np.diag(rng.uniform(0, 0.05, size)))
        self.inputs = 0.3 * rng.normal(size=(size, axes))
        self.effort = rng.uniform(0.05, 0.5)
        self.units = 10 ** rng.uniform(-2, 2, size)
        self.offsets = rng.normal(0, 5, size)
        self.gain = lqr_gain(self.dynamics, self.inputs, np.eye(size), self.effort)
        return Box(-ACTION_LIMIT, ACTION_LIMIT, (axes,))

    def _start(self, rng: np.random.Generator) -> None:
        self.state = rng.normal(0, 0.7, len(self.dynamics))

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        cost = self.state @ self.state + self.effort * np.square(action).sum()
        push = self.inputs @ action.clip(-ACTION_LIMIT, ACTION_LIMIT)
        self.state = self.dynamics @ self.state + push + rng.normal(0, 0.05, len(self.state))
        return -cost, False

    def _observe(self) -> np.ndarray:
        return (self.state + self.offsets) * self.units

    def reference_action(self) -> np.ndarray:
        return np.clip(-self.gain @ self.state, -ACTION_LIMIT, ACTION_LIMIT)


class Tracking(Family):
    """Push a mass on a spring so that it follows a target, which swings at a drifting amplitude.

    The observation is the position and velocity of the mass, and those of the target. A step
    costs the squared distance between the two, and some effort.
    """

    length = 80
    STEP = 0.2  # seconds
    NOISE = np.array([0, 0.02, 0, 0.03])

    def _draw(self, rng: np.random.Generator) -> Box:
        stiffness, friction, strength, frequency = rng.uniform([0, 0.1, 1.5, 0.5], [1, 1, 3, 1.5])
        # The fifth coordinate is the action, which is held during a step.
        rates = np.zeros((5, 5))
        rates[0, 1] = rates[2, 3] = 1
        rates[1] = -stiffness, -friction, 0, 0, strength
        rates[3] = 0, 0, -(frequency**2), -0.02, 0
        step = linalg.expm(self.STEP * rates)
        self.dynamics, self.inputs = step[:4, :4], step[:4, 4:]
        self.effort = rng.uniform(0.02, 0.1)
        error = np.array([1.0, 0, -1, 0])
        self.gain = lqr_gain(self.dynamics, self.inputs, np.outer(error, error), self.effort)
        return Box(-ACTION_LIMIT, ACTION_LIMIT, (1,))

    def _start(self, rng: np.random.Generator) -> None:
        self.state = rng.normal(0, [0.5, 0.2, 0.5, 0.5])

    def _advance(self, action: np.ndarray, rng: np.random.Generator) -> tuple[float, bool]:
        force = action.clip(-ACTION_LIMIT, ACTION_LIMIT)
        cost = (self.state[0] - self.state[2]) ** 2 + self.effort * float(force[0]) ** 2
        noise = self.NOISE * rng.normal(size=4)
        self.state = self.dynamics @ self.state + self.inputs @ force + noise
        return -cost, False

    def _observe(self) -> np.ndarray:
        return self.state.copy()

    def reference_action(self) -> np.ndarray:
        return np.clip(-self.gain @ self.state, -ACTION_LIMIT, ACTION_LIMIT)
