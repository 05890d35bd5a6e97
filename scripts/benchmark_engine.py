"""Steps and CPU seconds until the agent, and its linear policy alone, hold each task's target.

    python scripts/benchmark_engine.py CartPole-v1 Hopper-v5 --seeds 5 -o runs.jsonl
    python scripts/benchmark_engine.py --report runs.jsonl

A check is the mean return of 20 fixed episodes, or of five where they are 1,000 steps long. Checks
are 25% apart, and a target is held from the first of three in a row that meet it. Three more checks
then show whether it stays so. CPU is process time on one thread, without scoring. The MuJoCo tasks
need the `mujoco` extra, and the landers and the biped `gymnasium[box2d]`.
"""

import argparse
import json
import math
import resource
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI
from protorefine.agents.runner.evaluation import run_episodes


class Task(NamedTuple):
    target: float
    steps: int  # the last at which a hold may begin
    gamma: float = 0.99
    episodes: int = 20
    options: tuple[tuple[str, Any], ...] = ()


TASKS = {
    "CartPole-v1": Task(475, 2000),
    "Pendulum-v1": Task(-200, 2000),
    "Acrobot-v1": Task(-100, 7000),
    "MountainCar-v0": Task(-110, 7000),
    "MountainCarContinuous-v0": Task(90, 4000),
    "protorefine/NoisyCartPole-v0": Task(475, 3000),
    "protorefine/NoisyPendulum-v0": Task(-200, 3000),
    "protorefine/RotatedNoisyPendulum-v0": Task(-200, 4000),
    "protorefine/PuddleWorld-v0": Task(-26, 7000),
    "LunarLander-v3": Task(200, 34_000, 0.995),
    "Reacher-v5": Task(-6, 6000),
    "InvertedDoublePendulum-v5": Task(9000, 7000, episodes=5),
    "HalfCheetah-v5": Task(5000, 20_000, episodes=5),
    "Hopper-v5": Task(3000, 22_000, episodes=5),
    "Walker2d-v5": Task(2500, 27_000, episodes=5),
    "Pusher-v5": Task(-27, 14_000),
    "LunarLanderContinuous-v3": Task(200, 40_000, 0.995),
    "Ant-v5": Task(2000, 22_000, episodes=5, options=(("include_cfrc_ext_in_observation", False),)),
    "BipedalWalker-v3": Task(280, 27_000, episodes=5),
    "Swimmer-v5": Task(300, 22_000, 0.999, episodes=5),
}
LATER = 3  # checks after a hold's own, which about double the steps


def held_from(curve: list[list[float]], column: int, target: float) -> int | None:
    """The row at which three checks in a row first meet the target."""
    met = [row[column] >= target for row in curve]
    return next((row for row in range(len(met) - 2) if all(met[row : row + 3])), None)


def cost_to_hold(curves: list[Any], column: int, target: float) -> np.ndarray:
    """(runs, 2) steps and CPU seconds. A miss is infinite."""
    rows = [(curve, held_from(curve, column, target)) for curve in curves]
    return np.array([[math.inf] * 2 if row is None else curve[row][:2] for curve, row in rows])


def later_checks(curve: list[list[float]], target: float) -> list[bool]:
    """Whether the agent met the target at each check after a hold's three."""
    held = held_from(curve, 2, target)
    rows = [] if held is None else curve[held + 3 :]
    return [row[2] >= target for row in rows if math.isfinite(row[2])]


def run(name: str, task: Task, seed: int, linear: bool, **settings: Any) -> dict[str, Any]:
    """Its curve has a row for each check: steps, CPU seconds, and the two returns."""
    envs = [gym.make(name, **dict(task.options)) for _ in range(21)]
    agent = PrototypeLSPI(envs.pop(), seed=seed, gamma=task.gamma, **settings)
    episodes = range(10_000, 10_000 + task.episodes)
    curve, seconds, waiting = [], 0.0, [2, 3] if linear else [2]
    first = 8 if task.steps > 10_000 else 0  # each check forces a fit, so long runs skip early ones
    while waiting:
        steps = math.ceil(100 * 1.25 ** (first + len(curve)))
        began = time.process_time()
        agent.learn(steps - agent.num_timesteps, reset_num_timesteps=False)
        seconds += time.process_time() - began
        curve.append(row := [steps, round(seconds, 2), math.nan, math.nan])
        for column in waiting[:]:
            policy = agent if column == 2 else agent.linear_policy()
            # With networks `predict` is the linear policy, so one score serves both.
            same = column == 3 and agent.model_kind == "network" and math.isfinite(row[2])
            row[column] = row[2] if same else round(run_episodes(policy, envs, episodes).mean, 1)
            if held_from(curve, column, task.target) is None:
                done = row[column] < task.target and 1.25 * steps > task.steps
            else:
                done = column == 3 or len(later_checks(curve, task.target)) == LATER
            if done:
                waiting.remove(column)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    record = {"task": name, "seed": seed, "model": agent.model_kind, "megabytes": megabytes}
    return record | {"curve": curve, "findings": agent.diagnose()}


def report(runs: list[dict[str, Any]]) -> None:
    groups = defaultdict(list)
    for record in runs:
        groups[record["task"]].append(record["curve"])
    print("| Task | Target | Held | Steps | CPU s | Later checks | Linear: steps | Last return |")
    print("|---|---|---|---|---|---|---|---|")
    for name, curves in groups.items():
        target = TASKS[name].target
        costs = [cost_to_hold(curves, column, target) for column in (2, 3)]
        (steps, seconds), (alone, _) = np.median(costs, axis=1)
        held = f"{np.isfinite(costs[0])[:, 0].sum()} of {len(curves)}"
        later = [met for curve in curves for met in later_checks(curve, target)]
        last = np.median(
            [[row[2] for row in curve if math.isfinite(row[2])][-1] for curve in curves]
        )
        cells = (
            name,
            f"{target:,}",
            held,
            f"{steps:,.0f}",
            f"{seconds:.3g}",
            f"{sum(later)} of {len(later)}" if later else "",
            f"{alone:,.0f}",
            f"{last:,.1f}",
        )
        print("| " + " | ".join(cells).replace("inf", "missed") + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="tune on seeds from 100")
    parser.add_argument("-o", "--output", type=Path, help="a file to append each run to")
    parser.add_argument("--report", type=Path, help="print the table of such a file")
    args = parser.parse_args()
    if unknown := set(args.tasks) - set(TASKS):
        parser.error(f"unknown task {min(unknown)!r}")
    runs = [json.loads(line) for line in args.report.open()] if args.report else []
    with threadpool_limits(1):
        for name in args.tasks:
            PrototypeLSPI(name).learn(200)  # loads compiled code, which is not counted
            for seed in range(args.first_seed, args.first_seed + args.seeds):
                runs.append(run(name, TASKS[name], seed, linear=True))
                if args.output:
                    with args.output.open("a") as file:
                        print(json.dumps(runs[-1]), file=file)
    report(runs)


if __name__ == "__main__":
    main()
