"""Measure learning beside a running plant. docs/beside-a-plant.md has the tables.

python scripts/benchmark_plant.py band [--plants motor process tuned] [--first N] [--seeds N]
python scripts/benchmark_plant.py log [--first N] [--seeds N]
python scripts/benchmark_plant.py waits [--models kernel network] [--steps N]

`band` learns beside a baseline in the user's own loop, and then scores both on the same episodes.
`log` goes online from a controller's log, with no baseline. `waits` times `act` and `observe` in a
50 Hz loop. The motor needs gym-electric-motor. Tune on numbers from 100, and report 0 to 9.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI, Transitions
from protorefine.cli.options import add_key_values
from protorefine.envs.families.plants import Process
from protorefine.experiments.table import Table

SCORED_SEEDS = range(10_000, 10_020)
PERIOD = 0.02  # seconds


class PI:
    def __init__(self, gain: float, reset_time: float) -> None:
        self.gain, self.reset_time = gain, reset_time
        self.reset()

    def reset(self) -> None:
        self.integral = 50.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        proportional = self.gain * (observation[1] - observation[0])
        if 0 < self.integral + proportional < 100:
            self.integral += proportional / self.reset_time
        return np.clip([self.integral + proportional], 0, 100)


def proportional(observation: Any) -> np.ndarray:
    """For the motor's current, with the induced voltage fed forward."""
    (speed, _, current, *_), (wanted,) = observation
    return np.clip([1.1 * speed + 0.3 * (wanted - current)], -1, 1)


class Plant(NamedTuple):
    make: Callable[[], gym.Env]
    baseline: Any
    max_deviation: float
    gamma: float


def motor(number: int) -> Plant:
    env_id = "gym_electric_motor:Cont-CC-PermExDc-v0"
    return Plant(lambda: gym.make(env_id, max_episode_steps=200), proportional, 0.05, 0.99)


def process(number: int) -> Plant:
    """Under a PI controller that is tuned from the true constants, by SIMC (Skogestad 2003)."""
    plant = Process(number)
    lag, delay = plant.slow_lag + plant.fast_lag / 2, plant.dead_time + (plant.fast_lag + 1) / 2
    controller = PI(lag / (2 * delay * plant.gain), min(lag, 8 * delay))
    return Plant(lambda: Process(number), controller, 10.0, 0.99)


def tuned_process(number: int) -> Plant:
    """Under the task's own reference: the PI controller with the least cost on a grid of 42."""
    gain, reset_time = (plant := Process(number)).tuning
    return Plant(lambda: Process(number), PI(gain / plant.gain, reset_time), 10.0, 0.99)


PLANTS = {"motor": motor, "process": process, "tuned": tuned_process}


class Step(NamedTuple):
    observation: Any
    action: Any
    reward: float
    reached: Any
    terminated: bool
    truncated: bool


def steps(env: gym.Env, act: Callable[[Any], Any], seed: int) -> Iterator[Step]:
    observation = env.reset(seed=seed)[0]
    while True:
        reached, reward, terminated, truncated, _ = env.step(action := act(observation))
        yield Step(observation, action, float(reward), reached, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else reached


class Watch:
    """A twin of the baseline, which measures how far each action strays from it."""

    def __init__(self, baseline: Any) -> None:
        self.twin, self.widest, self.trips = deepcopy(baseline), 0.0, 0
        self.reset()

    def add(self, step: Step) -> None:
        self.widest = max(self.widest, np.abs(step.action - self.twin(step.observation)).max())
        self.trips += step.terminated
        if step.terminated or step.truncated:
            self.reset()

    def reset(self) -> None:
        getattr(self.twin, "reset", lambda: None)()


def cost(env: gym.Env, start: Callable[[], Callable[[Any], Any]], watch: Watch) -> float:
    """The mean over the scored episodes, each with the controller that `start` gives."""
    total = 0.0
    for seed in SCORED_SEEDS:
        for step in steps(env, start(), seed):
            watch.add(step)
            total -= step.reward
            if step.terminated or step.truncated:
                break
    return total / len(SCORED_SEEDS)


def greedy(agent: PrototypeLSPI) -> Callable[[Any], Any]:
    state = None

    def act(observation: Any) -> Any:
        nonlocal state
        action, state = agent.predict(observation, state=state)
        return action

    return act


def beside(name: str, number: int, args: argparse.Namespace) -> list[Any]:
    make, baseline, most, gamma = PLANTS[name](number)
    most, fresh, watch = args.max_deviation or most, deepcopy(baseline), Watch(baseline)
    env, left_at, paid, options = make(), None, 0.0, {"gamma": gamma} | args.set
    agent = PrototypeLSPI(env, baseline=baseline, max_deviation=most, seed=number, **options)
    for count, step in zip(range(1, 1 + args.steps), steps(env, agent.act, number), strict=False):
        agent.observe(*step)
        watch.add(step)
        paid, left_at = paid - step.reward, None if agent.follows_baseline else left_at or count
    agent.close()
    alone = cost_alone(make(), fresh, number, args.steps)
    theirs = cost(env, lambda: deepcopy(fresh), Watch(fresh))
    own = cost(env, lambda: greedy(agent), scoring := Watch(fresh))
    widest, trips = max(watch.widest, scoring.widest) / most, watch.trips + scoring.trips
    return [name, number, theirs, own, own / theirs, paid / alone, widest > 1, trips, left_at]


def cost_alone(env: gym.Env, baseline: Any, seed: int, count: int) -> float:
    """What the baseline alone would have cost during the steps of learning."""
    watch, total = Watch(baseline), 0.0
    for _, step in zip(range(count), steps(env, watch.twin, seed), strict=False):
        total -= step.reward
        if step.terminated or step.truncated:
            watch.reset()
    return total


def from_log(number: int, args: argparse.Namespace) -> list[Any]:
    make, baseline, *_ = motor(number)
    env, rng = make(), np.random.default_rng(number)
    logged = steps(env, lambda seen: baseline(seen) + 0.01 * rng.normal(), number)
    log = [step for _, step in zip(range(1000), logged, strict=False)]
    agent = PrototypeLSPI(env, seed=number, **args.set).fit(Transitions(*zip(*log, strict=True)))
    trips = []
    for count, step in zip(range(args.steps), steps(env, agent.act, number + 1), strict=False):
        agent.observe(*step)
        trips += [count] * step.terminated
    theirs, own = (
        cost(env, act, Watch(baseline)) for act in (lambda: baseline, lambda: greedy(agent))
    )
    return [number, sum(count < 500 for count in trips), len(trips), theirs, own]


def waits(model: str, args: argparse.Namespace) -> list[Any]:
    make, baseline, most, _ = process(args.first)
    options = {"baseline": baseline, "max_deviation": most} if args.beside else {}
    env, seconds, fits = make(), [], set()

    def timed(call: Callable[..., Any], *arguments: Any) -> Any:
        began = time.perf_counter(), time.process_time()
        result = call(*arguments)
        seconds.append(np.subtract((time.perf_counter(), time.process_time()), began))
        return result

    with (
        TemporaryDirectory() as folder,
        PrototypeLSPI(
            env, model=model, background=True, tensorboard_log=folder, **options, **args.set
        ) as agent,
    ):
        loop, tick = (
            steps(env, lambda seen: timed(agent.act, seen), args.first),
            time.perf_counter(),
        )
        for _, step in zip(range(args.steps), loop, strict=False):
            time.sleep(max((tick := tick + PERIOD) - time.perf_counter(), 0))
            timed(agent.observe, *step)
            fits.add(agent.last_fit and agent.last_fit.samples)
    # The CPU time of all threads leaves out the turns of other processes on a busy machine.
    calls, cpu = 1e3 * np.array(seconds).T
    if args.each:
        for index in np.flatnonzero(cpu > 1.5).tolist():
            call = ("act", "observe")[index % 2]
            print(f"Step {index // 2 + 1}, {call}: {calls[index]:.1f} ms, {cpu[index]:.1f} of CPU")
    acts, observes = calls.reshape(-1, 2).T
    usual = np.quantile(calls, [0.5, 0.999]).tolist()
    return [
        model,
        len(fits - {None}),
        *usual,
        acts.max(),
        observes.max(),
        int((calls > 2).sum()),
        cpu.max(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("band", "log", "waits"))
    parser.add_argument("--plants", nargs="+", choices=list(PLANTS), default=list(PLANTS))
    parser.add_argument("--models", nargs="+", default=["kernel", "network"])
    parser.add_argument("--seeds", type=int, default=10, help="seeds, which are task numbers too")
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--max-deviation", type=float, help="by default 0.05 and 10")
    parser.add_argument("--no-baseline", dest="beside", action="store_false", help="for waits")
    parser.add_argument(
        "--each", action="store_true", help="print each call that took 1.5 ms of CPU"
    )
    add_key_values(parser, "--set", help="the agent's options")
    args = parser.parse_args()
    numbers, started = range(args.first, args.first + args.seeds), time.process_time()
    warnings.filterwarnings("ignore", module="gymnasium")
    if args.mode == "band":
        heads = "Plant", "Seed", "Baseline's cost", "Agent's", "Ratio", "Ratio while learning"
        rows = (beside(name, number, args) for name in args.plants for number in numbers)
        table = Table((*heads, "Left the band", "Trips", "Led from step"), rows)
    elif args.mode == "log":
        heads = "Seed", "Trips in 500 steps", "In all", "Controller's cost", "Agent's"
        table = Table(heads, (from_log(number, args) for number in numbers))
    else:
        heads = (
            "Model",
            "Fits",
            "Median ms",
            "99.9%",
            "Worst act",
            "Worst observe",
            "Over 2 ms",
            "Most CPU",
        )
        table = Table(heads, (waits(model, args) for model in args.models))
    with threadpool_limits(1):
        table.print_markdown()
    print(f"\n{time.process_time() - started:.0f} CPU seconds")


if __name__ == "__main__":
    main()
