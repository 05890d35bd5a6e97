"""SB3's callback protocol, spoken without importing SB3."""

from typing import Any

from protorefine.agents.runner.collector import Collector, Step
from protorefine.agents.spaces.observations import ObservationCodec


class Callbacks:
    """What `learn` was given as `callback`: None, an SB3 callback, a function, or a list."""

    def __init__(self, given: Any) -> None:
        self._members = _listed(given)
        self._objects = [member for member in self._members if _is_sb3(member)]
        self._locals: dict[str, Any] = {}
        self._globals: dict[str, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._members)

    def start(self, agent: Any, variables: dict[str, Any]) -> None:
        self._locals = {"self": agent, **variables}
        for callback in self._objects:
            callback.init_callback(agent)
        self._tell("on_training_start", self._locals, self._globals)
        self._tell("on_rollout_start")

    def step(self, variables: dict[str, Any]) -> bool:
        """Whether to go on. As in SB3, all are called, and any false answer stops, None too."""
        self._locals.update(variables)
        self._tell("update_locals", variables)
        answers = [
            member.on_step() if _is_sb3(member) else member(self._locals, self._globals)
            for member in self._members
        ]
        return all(answers)

    def next_rollout(self) -> None:
        self._tell("on_rollout_end")
        self._tell("on_rollout_start")

    def end(self) -> None:
        self._tell("on_rollout_end")
        self._tell("on_training_end")

    def _tell(self, hook: str, *arguments: Any) -> None:
        for callback in self._objects:
            getattr(callback, hook)(*arguments)


def step_variables(step: Step, collector: Collector, observing: ObservationCodec) -> dict[str, Any]:
    """One step as an SB3 VecEnv would report it, under the names in SB3's own loops."""
    infos = [dict(info) for info in step.outcome.infos]
    for copy, episode in step.episodes.items():
        infos[copy].setdefault("episode", {"r": episode.reward, "l": episode.length})
        infos[copy]["terminal_observation"] = observing.decode(step.rows.next_observations[copy])
        infos[copy]["TimeLimit.truncated"] = not step.rows.terminated[copy]
    return {
        "new_obs": observing.decode(collector.observations),
        "actions": step.actions,
        "rewards": step.rows.rewards.copy(),
        "dones": step.rows.terminated | step.rows.truncated,
        "infos": infos,
    }


def _is_sb3(callback: Any) -> bool:
    return hasattr(callback, "init_callback")


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return [member for item in given for member in _listed(item)]
    if isinstance(given, type) or not (_is_sb3(given) or callable(given)):
        raise ValueError(
            "callback must be an instance of an SB3 callback, a function of (locals, globals) or "
            f"a list of them, not {given!r:.80}."
        )
    return [given]
