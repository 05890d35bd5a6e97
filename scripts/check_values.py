"""Compare the values that an agent shows with Monte Carlo returns, on the benchmark's families.

    python scripts/check_values.py [--task 100] [--steps 1000] [NAME ...]

From each of a few first states, copies of the environment follow the linear policy with no time
limit, unless the observation shows it.
Each column is a mean absolute error over those states, as a share of the returns' mean size.
"""

import argparse
import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.experiments.benchmark.tasks import FAMILIES, Entry, select
from protorefine.experiments.table import Table
from protorefine.learner.training_data import prepared

STATES, ROLLOUTS = 8, 8
LONG = 460  # steps, after which a discount of 0.99 has fallen to 1%
HEADS = "Family", "Return", "Noise", "Planner's critic", "value_weights", "q_values"
HEADS += "policy_value", "fitted_model"


def batch(agent: PrototypeLSPI, observations: list[Any]) -> Any:
    space = agent.observation_space
    empty = gym.vector.utils.create_empty_array(space, len(observations))
    return gym.vector.utils.concatenate(space, observations, empty)


def returns(agent: PrototypeLSPI, starts: list[tuple[gym.Env, Any]], count: int) -> np.ndarray:
    """(states, count) discounted returns of the linear policy, each with its own noise."""
    envs = [copy.deepcopy(env) for env, _ in starts for _ in range(count)]
    seen = [observation for _, observation in starts for _ in range(count)]
    for seed, env in enumerate(envs):
        env.np_random = np.random.default_rng(seed)
    policy, found, going = agent.linear_policy(), np.zeros(len(envs)), list(range(len(envs)))
    finite = prepared(agent._learner.buffer, None).samples.finite_horizon
    state = None
    for time in range(LONG):
        actions, state = policy.predict(batch(agent, seen), state=state)
        for row in going.copy():
            seen[row], reward, terminated, truncated, _ = envs[row].step(actions[row])
            found[row] += agent.gamma**time * float(reward)
            if terminated or (truncated and finite):
                going.remove(row)
        if not going:
            break
    return found.reshape(len(starts), count)


def fitted_values(agent: PrototypeLSPI, observations: Any) -> np.ndarray:
    """Those of the nearest states of `fitted_model`."""
    fitted, fit = agent.fitted_model, agent._learner.controller
    assert fitted is not None and fit is not None
    rows = agent._observing.encode(observations)[0], fitted.observations
    own, theirs = (fit.embed(agent._learner.memory.recall(part)) for part in rows)
    return fitted.values[np.linalg.norm(own[:, None] - theirs, axis=2).argmin(axis=1)]


def row(entry: Entry, task: int, steps: int) -> tuple[str, ...]:
    def make() -> gym.Env:
        return gym.make(entry.env.id, **{"task": task} if entry.numbered else {})

    agent = PrototypeLSPI(make(), model="kernel", seed=0).learn(steps)
    starts = [(env := make().unwrapped, env.reset(seed=1000 + i)[0]) for i in range(STATES)]
    real = returns(agent, starts, max(ROLLOUTS, entry.episodes // 2))
    truth, size = real.mean(axis=1), np.abs(real.mean(axis=1)).mean()
    policy, first = agent.linear_policy(), batch(agent, [seen for _, seen in starts])

    def error(estimate: Callable[[], np.ndarray]) -> str:
        with suppress(ValueError):
            return f"{np.abs(estimate() - truth).mean() / size:.0%}"
        return "refused"

    return (
        entry.name.capitalize(),
        f"{truth.mean():.3g}",
        f"{real.std(axis=1, ddof=1).mean() / np.sqrt(real.shape[1]) / size:.0%}",
        error(lambda: policy.features(first) @ policy._linear.value_weights),
        error(lambda: policy.features(first) @ policy.value_weights),
        error(lambda: agent.q_values(first, actions=policy.predict(first)[0])),
        error(lambda: agent.policy_value(policy, first)),
        error(lambda: fitted_values(agent, first)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[FAMILIES])
    parser.add_argument("--task", type=int, default=100)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    with threadpool_limits(1):
        rows = [row(entry, args.task, args.steps) for entry in select(args.names)]
    Table(HEADS, rows).print_markdown()


if __name__ == "__main__":
    main()
