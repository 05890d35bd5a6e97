"""Scoring a greedy policy: on fixed episodes, or exactly where there is a transition table."""

from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.agents.runner.evaluation import run_episodes
from protorefine.envs.families.base import reference_returns
from protorefine.experiments.compare.jobs import Task

FINAL_SEEDS = 1_000_000  # the first reset seed of the fresh episodes that score the final policy
MAX_COPIES = 200  # environments stepped side by side, to share calls of `predict`


class Scorer:
    def __init__(self, task: Task) -> None:
        self._task = task
        copies = 1 if task.exact else min(MAX_COPIES, task.episodes)
        self._envs = [task.env.make() for _ in range(copies)]
        self.capped = False

    def checkpoint(self, policy: Any) -> float:
        return float(np.mean(self._returns(policy, self._task.first_seed, self._task.episodes)))

    def with_linear_policy(self, agent: Any) -> tuple[float, float]:
        """The scores of `predict` and of the linear policy. If they act alike, one serves both."""
        both = _SideBySide(agent)
        score = self.checkpoint(both)
        return score, score if both.alike else self.checkpoint(both.linear)

    def reference(self) -> float:
        """The score of the environment's own reference controller."""
        seeds = range(self._task.first_seed, self._task.first_seed + self._task.episodes)
        return float(np.mean(reference_returns(self._envs[0], seeds)))

    def final(self, policy: Any) -> list[float]:
        return self._returns(policy, FINAL_SEEDS, self._task.final_episodes)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _returns(self, policy: Any, first_seed: int, episodes: int) -> list[float]:
        limit = self._task.max_episode_steps
        if self._task.exact:
            return [expected_return(policy, self._envs[0], limit)]
        seeds = range(first_seed, first_seed + episodes)
        if hasattr(policy, "for_episode"):  # it has a memory, which episodes must not share
            turns = [(policy.for_episode(), self._envs[:1], [seed]) for seed in seeds]
        else:
            turns = [(policy, self._envs, list(seeds))]
        evaluations = [run_episodes(*turn, max_steps=limit) for turn in turns]
        returns = np.concatenate([evaluation.returns for evaluation in evaluations])
        if not np.isfinite(returns).all():
            raise ValueError("The environment gave a return that is not finite while scoring.")
        self.capped |= any(evaluation.capped.any() for evaluation in evaluations)
        return returns.tolist()


class _SideBySide:
    """Acts as the agent does, and notes whether its linear policy would ever do otherwise."""

    def __init__(self, agent: Any) -> None:
        self._agent, self.use_masks, self.alike = agent, agent.use_masks, True
        self.linear = SimpleNamespace(
            predict=agent.linear_policy().predict, use_masks=agent.use_masks
        )

    def predict(self, observations: Any, action_masks: Any = None, **options: Any) -> Any:
        options["action_masks"] = action_masks
        actions, state = self._agent.predict(observations, **options)
        # A policy with a memory has a state of its own, so it is played apart.
        self.alike &= state is None
        if self.alike:
            self.alike = np.array_equal(actions, self.linear.predict(observations, **options)[0])
        return actions, state


def has_true_table(env: gym.Env) -> bool:
    """Whether `P` is all that happens: Gymnasium's own toy text, with nothing laid over it."""
    inner = env.unwrapped
    return (
        type(inner).__module__.startswith("gymnasium.envs.toy_text.")
        and hasattr(inner, "P")
        and env.spec is not None
        and not env.spec.additional_wrappers
        and not getattr(inner, "fickle_passenger", False)  # applied in `step`, absent from P
    )


def expected_return(policy: Any, env: gym.Env, horizon: int) -> float:
    """The undiscounted return over `horizon` steps, by V ← r + P V along the policy."""
    from scipy import sparse  # the command line imports this module even for --help

    inner: Any = env.unwrapped
    states = np.arange(len(inner.P))
    options = {}
    # A policy is scored with masks only if it learned with them.
    if hasattr(inner, "action_mask") and getattr(policy, "use_masks", False):
        options["action_masks"] = np.array([inner.action_mask(state) for state in states], bool)
    if hasattr(policy, "action_chances"):
        chances = policy.action_chances(states, **options)
    else:
        actions = policy.predict(states, deterministic=True, **options)[0]
        chances = np.eye(inner.action_space.n)[actions]
    outcomes = [
        (state, chances[state, action] * likelihood, *outcome)
        for state, action in np.argwhere(chances)
        for likelihood, *outcome in inner.P[state][action]
    ]
    source, chance, successor, reward, ends = map(np.array, zip(*outcomes, strict=True))
    rewards = np.bincount(source, chance * reward, len(states))
    chain = sparse.csr_array((chance * ~ends.astype(bool), (source, successor)), (len(states),) * 2)
    values = np.zeros(len(states))
    for _ in range(horizon):
        values = rewards + chain @ values
    return float(inner.initial_state_distrib @ values)
