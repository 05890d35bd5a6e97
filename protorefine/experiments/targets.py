"""The return at which a benchmark task counts as solved. No agent reads this."""

import gymnasium as gym

# Only tasks whose registered `reward_threshold` is missing or out of reach.
TARGETS = {
    "CliffWalking-v1": -13.0,  # the optimum
    "MiniGrid-DoorKey-5x5-v0": 0.9,
    "Pendulum-v1": -200.0,
    "Pusher-v5": -27.0,  # its threshold is 0, and every step costs
    "Taxi-v4": 7.5,  # its threshold, 8, is above the optimum of 7.93
    "Walker2d-v5": 2500.0,
}
# Where scored episodes end, for tasks that have no time limit.
EPISODE_STEPS = {"CliffWalking-v1": 200, "CliffWalkingSlippery-v1": 200}


def lineage(env: gym.Env) -> list[str]:
    """The environment's id and, for a noise task, the id of the task under the noise."""
    spec = env.unwrapped.spec
    if spec is None:
        return []
    noisy = spec.namespace == "protorefine" and "base" in spec.kwargs
    return [spec.id, spec.kwargs["base"]] if noisy else [spec.id]


def default_target(env: gym.Env) -> float | None:
    """The task's entry in `TARGETS`, or else its `reward_threshold`, or else None."""
    for name in reversed(lineage(env)):
        target = TARGETS.get(name, gym.spec(name).reward_threshold)
        if target is not None:
            return float(target)
    return None
