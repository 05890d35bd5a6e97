"""Compare the agent's cost with the best policy's, on plants with a mode and an amount.

python scripts/benchmark_modes.py [--seeds N] [--first N] [--steps N ...] [--plants NAME ...]

A cell is the greedy policy's discounted cost over the best policy's, on the same 500 episodes.
docs/results.md has the table.
"""

import argparse
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI

# The tests learn on the very same plants.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from mode_plants import GAMMA, Climate, Gearbox, ModePlant, Ordering

PLANTS = {plant.__name__: plant for plant in (Climate, Gearbox, Ordering)}


def costs(plant: ModePlant, seed: int, marks: list[int]) -> list[float]:
    agent, found = PrototypeLSPI(plant, gamma=GAMMA, seed=seed), []
    for mark in marks:
        agent.learn(mark - agent.num_timesteps, reset_num_timesteps=False)
        found.append(plant.cost(lambda states: agent.predict(states)[0]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first", type=int, default=10, help="earlier seeds served for tuning")
    parser.add_argument("--steps", type=int, nargs="+", default=[1000, 3000])
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    args = parser.parse_args()
    marks = sorted(args.steps)
    print("plant", "seed", *marks, "CPU s", sep="\t")
    for name in args.plants:
        plant = PLANTS[name]()
        best = plant.cost(plant.best_policy())
        for seed in range(args.first, args.first + args.seeds):
            started = time.process_time()
            ratios = [f"{cost / best:.3f}" for cost in costs(plant, seed, marks)]
            print(name, seed, *ratios, round(time.process_time() - started), sep="\t", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
