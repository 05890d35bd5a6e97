"""CartPole, changed so that nothing tuned to its own numbers carries over."""

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from protorefine.envs.families.base import Family


class Disguised(Family):
    """CartPole with another pole and force, seen as a stack of frames with noise mixed in.

    The reference is a PD rule on the true state.
    """

    length, episodes = 500, 10

    def _draw(self, rng: np.random.Generator) -> int:
        self.frames, self.noise_channels = int(rng.integers(1, 5)), int(rng.integers(0, 5))
        self.cart = cart = CartPoleEnv()
        cart.length, cart.force_mag = rng.uniform(0.3, 1), rng.uniform(7, 14)
        cart.polemass_length = cart.masspole * cart.length
        size = 4 + self.noise_channels
        self.rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
        return 2

    def _start(self, rng: np.random.Generator) -> None:
        self.cart.reset(seed=int(rng.integers(2**31)))
        self._stack = [self._frame(rng)] * self.frames

    def _advance(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        _, _, terminated, _, _ = self.cart.step(action)
        self._stack = [*self._stack[1:], self._frame(rng)]
        return 1.0, terminated

    def _frame(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(0, 0.1, self.noise_channels)
        return self.rotation @ np.concatenate([np.asarray(self.cart.state), noise])

    def _observe(self) -> np.ndarray:
        return np.concatenate(self._stack)

    def reference_action(self) -> int:
        return int(np.asarray(self.cart.state) @ [0.03, 0.1, 1, 0.3] > 0)
