"""Other packages' tasks, each wrapped with the rule that its users would write.

None of those packages is a dependency, so each is imported only when its task is made.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.experiments.user_code import find_module


class _WithRule(gym.Wrapper):
    """Keeps the latest observation, for a subclass's `reference_action`."""

    def reset(self, **arguments: Any) -> Any:
        self.observation, info = self.env.reset(**arguments)
        self._reset_rule()
        return self.observation, info

    def step(self, action: Any) -> Any:
        self.observation, *outcome = self.env.step(action)
        return self.observation, *outcome

    def _reset_rule(self) -> None:
        """Clear whatever the rule remembers."""


class MotorPI(_WithRule):
    """For gym-electric-motor: PI current control, tuned from the motor's own parameters.

    The induced voltage is fed forward, the gain closes an error in one step (deadbeat), and the
    integral's time is the winding's, L / R.
    """

    def _reset_rule(self) -> None:
        self._integral = 0.0

    def reference_action(self) -> np.ndarray:
        motor: Any = self.unwrapped
        system, (measured, references) = motor.physical_system, self.observation
        known = system.electrical_motor.motor_parameter
        state = dict(zip(motor.state_names, measured * motor.limits, strict=True))
        controlled = motor.reference_generator.referenced_states
        currents = (measured * motor.limits)[controlled]
        errors = references * motor.limits[controlled] - currents
        if "epsilon" in state:  # a synchronous motor, controlled in the rotor's d and q axes
            resistance, inductances = known["r_s"], np.array([known["l_d"], known["l_q"]])
            flux_d, flux_q = inductances * currents + [known["psi_p"], 0]
            speed = known["p"] * state["omega"]
            induced = speed * np.array([-flux_q, flux_d])
            angles = state["epsilon"] + speed * system.tau / 2 - 2 * np.pi / 3 * np.arange(3)
            to_action = np.column_stack([np.cos(angles), -np.sin(angles)]) * 2 / state["u_sup"]
        else:
            resistance, inductances = known["r_a"], known["l_a"]
            induced, to_action = known["psi_e"] * state["omega"], np.eye(1) / state["u_sup"]
        proportional = inductances / system.tau * errors
        action = to_action @ (proportional + self._integral + induced)
        if np.abs(action).max() < 1:
            self._integral += resistance * errors
        return action.clip(-1, 1)


class SteadyOrders(_WithRule):
    """For gym-invmgmt: every stage always orders the mean demand."""

    def reference_action(self) -> np.ndarray:
        return np.full(self.action_space.shape or (), 20.0)


class PolePD(_WithRule):
    """For popgym's CartPole: a PD rule on the true state, of which the agent sees half."""

    def reference_action(self) -> int:
        return int(self.get_wrapper_attr("get_state")() @ [0.03, 0.1, 1, 0.3] > 0)


class ReactorPI(_WithRule):
    """For pc-gym's CSTR: a PI controller of the concentration, in its normalised units."""

    GAIN, RESET_STEPS = 50.0, 30.0  # the best on a coarse grid

    def _reset_rule(self) -> None:
        self._integral = 0.0

    def reference_action(self) -> np.ndarray:
        concentration, _, set_point = self.observation
        # Heat speeds the reaction, which lowers the concentration.
        proportional = self.GAIN * (concentration - set_point)
        if abs(self._integral + proportional) < 1:
            self._integral += proportional / self.RESET_STEPS
        return np.clip([self._integral + proportional], -1, 1)


def make_reactor() -> gym.Env:
    """The CSTR of pc-gym's quick start, with the set-point on the concentration's own scale."""
    steps = 100
    return find_module("pcgym").make_env(
        {
            "model": "cstr",
            "N": steps,
            "tsim": 25,
            "SP": {"Ca": [0.85] * (steps // 2) + [0.9] * (steps // 2)},
            "x0": np.array([0.8, 330, 0.85]),
            "a_space": {"low": np.array([295]), "high": np.array([302])},
            "o_space": {"low": np.array([0.7, 300, 0.7]), "high": np.array([1, 350, 1])},
            "r_scale": {"Ca": 1000},
        }
    )


gym.register("PcGymCSTR-v0", f"{__name__}:make_reactor", disable_env_checker=True)
