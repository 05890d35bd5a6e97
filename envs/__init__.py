"""Benchmark environments, registered with Gymnasium under `protorefine/`.

Entry points are strings, so nothing is imported until an environment is made.
"""

import gymnasium as gym


def _register(name: str, entry_point: str, steps: int | None, **kwargs: str) -> None:
    gym.register(
        f"protorefine/{name}",
        f"protorefine.envs.{entry_point}",
        max_episode_steps=steps,
        kwargs=kwargs,
    )


def _register_noisy(name: str, base: str, rotated: bool = False) -> None:
    gym.register(
        f"protorefine/{name}",
        "protorefine.envs.noise:make_noisy",
        max_episode_steps=gym.spec(base).max_episode_steps,
        reward_threshold=gym.spec(base).reward_threshold,
        kwargs={"base": base, "channels": 8, "rotated": rotated},
    )


_register("ChainWalk-v0", "finite:make_generated", 100, model="chain_walk")
_register("BoyanChain-v0", "finite:make_boyan_chain", None)  # every episode terminates
_register("FourRooms-v0", "finite:make_four_rooms", 500)
_register("Garnet-v0", "finite:make_generated", 200, model="garnet")
_register("KnownQuotient-v0", "finite:make_generated", 200, model="known_quotient")
_register("FiniteMDP-v0", "finite:make_finite", 200)
_register("PuddleWorld-v0", "puddle_world:PuddleWorld", 500)
_register("InvertedPendulum-v0", "inverted_pendulum:InvertedPendulum", 3000)
_register("Thermostat-v0", "thermostat:Thermostat", 72)
_register("Perishables-v0", "perishables:Perishables", 100)
_register_noisy("NoisyCartPole-v0", "CartPole-v1")
_register_noisy("NoisyPendulum-v0", "Pendulum-v1")
_register_noisy("RotatedNoisyPendulum-v0", "Pendulum-v1", rotated=True)

# These truncate their own episodes, as the length may depend on the task number.
_register("Regulator-v0", "families.linear:Regulator", None)
_register("Tracking-v0", "families.linear:Tracking", None)
_register("Process-v0", "families.plants:Process", None)
_register("Reactor-v0", "families.plants:Reactor", None)
_register("Tanks-v0", "families.plants:Tanks", None)
_register("Stock-v0", "families.stock:Stock", None)
_register("Inventory-v0", "families.stock:Inventory", None)
_register("Deadline-v0", "families.stock:Deadline", None)
_register("Storage-v0", "families.stock:Storage", None)
_register("Upkeep-v0", "families.upkeep:Upkeep", None)
_register("Disguised-v0", "families.disguised:Disguised", None)
_register("Dosing-v0", "families.dosing:Dosing", None)
_register("Reach-v0", "families.goals:Reach", None)
_register("Obstacles-v0", "families.goals:Obstacles", None)
