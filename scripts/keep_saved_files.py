"""Write the saved agents of the current format that the tests must always load.

Run it once for each new format number. Files of a released format are never written again.
"""

import argparse
import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from seeded_runs import RUNS, agents, make

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint.archive import FORMAT
from protorefine.agents.linear_policy import LinearPolicy
from protorefine.agents.runner.evaluation import run_episodes

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "saved" / f"format_{FORMAT}"


def probes(env_name: str) -> Any:
    """A batch of observations: the first of each of twelve episodes."""
    env = make(env_name)
    space, first = env.observation_space, [env.reset(seed=seed)[0] for seed in range(12)]
    return concatenate(space, first, create_empty_array(space, len(first)))


def score(agent: PrototypeLSPI, env_name: str) -> float:
    envs = [make(env_name) for _ in range(10)]
    return run_episodes(agent, envs, range(10), max_steps=200).mean


def planned_values(agent: PrototypeLSPI, observations: Any) -> np.ndarray:
    """The planner's action values, which the release of format 2 gave as `q_values`."""
    if (fit := agent._learner.state.fit) is None:
        return agent.q_values(observations)
    rows, depth = agent._observing.encode(observations)[0], agent.settings.lookahead
    rows = fit.memory.recall(rows)
    if fit.kind == "counts":
        return fit.policy.outputs(rows)[:, 1:]
    if depth := max(fit.plan.lookahead if depth is None else depth, fit.policy.actions.continuous):
        return fit.lookahead(fit.policy, depth).q_values(rows)
    return fit.features(rows) @ fit.policy.action_weights


def planned_policy(agent: PrototypeLSPI) -> LinearPolicy:
    """With the weights in the file. Those that users get are estimated in the model when read."""
    fit = replace(agent.linear_policy()._fit, shows_planned_weights=True)
    return LinearPolicy(fit, agent._codec)


def answers(agent: PrototypeLSPI, env_name: str) -> dict[str, Any]:
    """What a later release must find in the file."""
    record = {
        "settings": asdict(agent.settings),
        "num_timesteps": agent.num_timesteps,
        "ep_info_buffer": agent.ep_info_buffer,
        "model_kind": agent.model_kind,
        "last_fit": agent.last_fit and asdict(agent.last_fit),
        "score": score(agent, env_name),
    }
    found, seen = {"record": json.dumps(record)}, probes(env_name)
    found["q_values"] = planned_values(agent, seen)
    with suppress(ValueError):  # Some of the agents have no samples, or no linear policy.
        found["rewards"] = agent.transitions().rewards
        policy = planned_policy(agent)
        found["features"], found["actions"] = policy.features(seen), policy.predict(seen)[0]
        found["value_weights"] = policy.value_weights
        found["action_weights"] = policy.action_weights
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="by default, all")
    parser.add_argument("--replace", action="store_true", help="this format is not yet released")
    args = parser.parse_args()
    if not args.replace and FOLDER.exists():
        parser.error(f"{FOLDER} exists. Raise FORMAT, or give --replace if it is unreleased.")
    for name, agent in agents(args.runs):
        agent.save(FOLDER / name)
        np.savez_compressed(FOLDER / f"{name}.npz", **answers(agent, RUNS[name][0]))
    print(f"Wrote {FOLDER}")


if __name__ == "__main__":
    main()
