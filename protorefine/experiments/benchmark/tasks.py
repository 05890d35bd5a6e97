"""The benchmark's tasks, with their budgets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from protorefine.experiments.environments import EnvRecipe

GROUPS = FAMILIES, SMALL, ROBOTS, THIRD_PARTY = "families", "small", "robots", "third-party"
QUICK_ROBOT = 932, 2843


@dataclass(frozen=True)
class Entry:
    """A task is judged by its target if it has one, and otherwise by its reference controller."""

    name: str
    group: str
    env: EnvRecipe
    steps: int
    # A quick run's first check, and its steps. With None, it runs the task only if that is named.
    quick: tuple[int, int] | None
    target: float | None = None
    stops: bool = False  # the run ends once it holds; its steps are then the last start of a hold
    episodes: int = 20  # at each check
    gamma: float | None = None
    numbered: bool = False


def _family(name: str, episodes: int = 20, numbered: bool = True) -> Entry:
    env = EnvRecipe(f"protorefine/{name}-v0")
    return Entry(
        name.lower(), FAMILIES, env, 30_000, (300, 3000), episodes=episodes, numbered=numbered
    )


def _small(
    name: str, env: str | EnvRecipe, target: float, steps: int, quick: tuple[int, int]
) -> Entry:
    recipe = EnvRecipe(env) if isinstance(env, str) else env
    return Entry(name, SMALL, recipe, steps, quick, target, stops=True)


def _robot(
    env: str,
    target: float,
    steps: int,
    quick: tuple[int, int] | None = None,
    *,
    stops: bool = False,
    episodes: int = 5,
    gamma: float | None = None,
) -> Entry:
    name = env.partition("-")[0].lower()
    return Entry(name, ROBOTS, EnvRecipe(env), steps, quick, target, stops, episodes, gamma)


def _third_party(name: str, env: EnvRecipe, rule: str, episodes: int = 10) -> Entry:
    ruled = replace(env, wrappers=(f"{_RULES}.{rule}",))
    return Entry(name, THIRD_PARTY, ruled, 15_000, (300, 3000), episodes=episodes)


def _motor(env: str) -> EnvRecipe:
    return EnvRecipe(env, {"max_episode_steps": 200}, ("gym_electric_motor",))


_RULES = "protorefine.experiments.benchmark.third_party"
_CSTR = EnvRecipe("PcGymCSTR-v0", packages=("pcgym", _RULES))
_SERIAL = EnvRecipe("GymInvMgmt/Serial-v0", packages=("gym_invmgmt",))
_POSITIONS = EnvRecipe("popgym-PositionOnlyCartPoleEasy-v0", packages=("popgym",))
_DOOR_KEY = EnvRecipe(
    "MiniGrid-DoorKey-5x5-v0", packages=("minigrid",), wrappers=("minigrid.wrappers.ImgObsWrapper",)
)

ENTRIES = (
    _family("Regulator"),
    _family("Process"),
    _family("Stock", episodes=40),
    _family("Deadline", episodes=200),
    _family("Upkeep", episodes=200),
    _family("Disguised", episodes=10),
    _family("Storage", episodes=30),
    _family("Tracking"),
    _family("Reactor"),
    _family("Obstacles", episodes=30),
    _family("Dosing", episodes=200),
    _family("Inventory", episodes=30, numbered=False),
    _family("Tanks", numbered=False),
    _family("Reach", numbered=False),
    _family("Thermostat", numbered=False),
    _family("Perishables", episodes=30, numbered=False),
    _small("cartpole", "CartPole-v1", 475, 2000, (100, 1000)),
    _small("pendulum", "Pendulum-v1", -200, 2000, (100, 1000)),
    _small("acrobot", "Acrobot-v1", -100, 7000, (597, 3000)),
    _small("mountaincar", "MountainCar-v0", -110, 7000, (477, 3000)),
    _small("mountaincarcontinuous", "MountainCarContinuous-v0", 90, 4000, (196, 1500)),
    _small("noisycartpole", "protorefine/NoisyCartPole-v0", 475, 3000, (125, 1000)),
    _small("noisypendulum", "protorefine/NoisyPendulum-v0", -200, 3000, (157, 1000)),
    _small("rotatednoisypendulum", "protorefine/RotatedNoisyPendulum-v0", -200, 4000, (196, 1500)),
    _small("puddleworld", "protorefine/PuddleWorld-v0", -26, 7000, (932, 3000)),
    _small("cliffwalking", "CliffWalking-v1", -13, 900, (100, 900)),
    _small("frozenlake", "FrozenLake-v1", 0.7, 4500, (100, 4500)),
    _small("frozenlake8x8", "FrozenLake8x8-v1", 0.85, 60_000, (597, 14_000)),
    _small("taxi", "Taxi-v4", 7.5, 18_000, (597, 7000)),
    _small("doorkey", _DOOR_KEY, 0.9, 30_000, (932, 7000)),
    _robot("Reacher-v5", -6, 6000, (746, 1819), stops=True, episodes=20),
    _robot("InvertedDoublePendulum-v5", 9000, 7000, (746, 1819), stops=True),
    _robot("LunarLander-v3", 200, 34_000, QUICK_ROBOT, stops=True, episodes=20, gamma=0.995),
    _robot("LunarLanderContinuous-v3", 200, 40_000, stops=True, episodes=20, gamma=0.995),
    _robot("Pusher-v5", -27, 14_000, stops=True, episodes=20),
    _robot("Swimmer-v5", 300, 22_000, stops=True, gamma=0.999),
    _robot("Hopper-v5", 3000, 50_000, QUICK_ROBOT),
    _robot("Walker2d-v5", 2500, 50_000, QUICK_ROBOT),
    _robot("HalfCheetah-v5", 5000, 50_000, QUICK_ROBOT),
    _robot("Ant-v5", 3000, 50_000),
    _robot("Humanoid-v5", 4000, 50_000),
    _robot("BipedalWalker-v3", 280, 50_000),
    _third_party("cstr", _CSTR, "ReactorPI", episodes=1),  # it has no randomness
    _third_party("dcmotor", _motor("Cont-CC-PermExDc-v0"), "MotorPI"),
    _third_party("pmsm", _motor("Cont-CC-PMSM-v0"), "MotorPI"),
    _third_party("serial", _SERIAL, "SteadyOrders"),
    _third_party("positiononly", _POSITIONS, "PolePD"),
)
BY_ID = {entry.env.id: entry for entry in ENTRIES}


def select(words: Sequence[str], quick: bool = False) -> list[Entry]:
    """The tasks that the words name, by group, short name or id. No words name every group."""
    chosen = set()
    for word in map(str.lower, words or GROUPS):
        named = [each.name for each in ENTRIES if word in (each.name, each.env.id.lower())]
        if not named and word not in GROUPS:
            known = [*GROUPS, *(entry.name for entry in ENTRIES)]
            close = get_close_matches(word, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise ValueError(f"Unknown group or task {word!r}. {hint}")
        grouped = (each for each in ENTRIES if each.group == word)
        chosen |= {*named, *(each.name for each in grouped if each.quick or not quick)}
    return [entry for entry in ENTRIES if entry.name in chosen]
