"""The agent as users meet it: SB3's verbs around the learner."""

import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Never, Self

import numpy as np
from gymnasium import Space

from protorefine.agents import inspection
from protorefine.agents.checkpoint.agent import SavedAgent
from protorefine.agents.checkpoint.archive import PathOrFile, refusing_damage
from protorefine.agents.goals import find_goals
from protorefine.agents.inspection import Explanation
from protorefine.agents.linear_policy import LinearPolicy
from protorefine.agents.runner.action_range import RangeCheck
from protorefine.agents.runner.callbacks import Callbacks
from protorefine.agents.runner.collector import Collector, make_env, warn_of_drift
from protorefine.agents.runner.layers import wrappers
from protorefine.agents.runner.loop import TrainingLoop
from protorefine.agents.runner.signals import SignalGate
from protorefine.agents.runner.sources import source_for
from protorefine.agents.runner.views import SingleView, vector_view
from protorefine.agents.spaces.actions import action_codec, flat_layout
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.agents.spaces.policies import ObservationFunction, Predictor, flat_policy
from protorefine.agents.spaces.transitions import to_samples, to_transitions
from protorefine.config import Config
from protorefine.data.samples import Layout, Samples
from protorefine.data.transitions import Transitions
from protorefine.files import PathLike
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.threads import fitting_threads
from protorefine.logging import pictures
from protorefine.logging.logger import Logger, imported_sb3_logger, run_folder
from protorefine.logging.progress import fit_bar, step_bar
from protorefine.logging.training_log import EPISODE_WINDOW, Episode, TrainingLog
from protorefine.models.actions import MAX_GRID_AXES, has_full_grid
from protorefine.models.network.availability import require_jax
from protorefine.models.outliers import find_outlier
from protorefine.settings import COUNT_BASES, Settings

if TYPE_CHECKING:
    from protorefine.learner.fit import FittedModel
    from protorefine.learner.learner import Learner
    from protorefine.learner.report import FitReport

_OPTIONS = "seed", "tensorboard_log", "verbose", "use_masks"  # Those that are not settings.
_LARGE_LOG = 20_000  # observation values, from which a fit takes seconds


class PrototypeLSPI:
    """Estimates a model from samples, builds features by prototype refinement, acts by LSPI.

    Args:
        env: A Gymnasium id, environment or vector environment, or an SB3 VecEnv.
        observation_space, action_space: In place of `env`, to learn from logged data.
        seed: For the agent's own generator and the environment's first reset.
        tensorboard_log: The folder under which each run gets one of its own.
        verbose: From 1, print what is logged.
        use_masks: Obey the environment's `info["action_mask"]` or `action_masks()`.
        **settings: gamma, basis, learn_metric, n_prototypes, max_samples, max_states, model,
            lookahead, memory; and, for benchmarks, any tuned number of `Config` by its dotted name.
    """

    def __init__(
        self,
        env: Any = None,
        *mistaken: Never,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        seed: int | None = None,
        tensorboard_log: PathLike | None = None,
        verbose: int = 0,
        use_masks: bool = True,
        **settings: Any,
    ) -> None:
        if mistaken:
            raise ValueError(
                "The environment comes first and all else by name, with no policy such as SB3's "
                "'MlpPolicy': PrototypeLSPI('CartPole-v1', gamma=0.99)."
            )
        config = Config.from_mapping(settings, _OPTIONS)
        if not isinstance(use_masks, bool | np.bool_):
            raise ValueError(f"use_masks must be True or False, not {use_masks!r}.")
        if not isinstance(tensorboard_log, str | os.PathLike | None):
            raise ValueError(f"tensorboard_log must be a folder or None, not {tensorboard_log!r}.")
        self.seed = None if seed is None else _whole("seed", seed)
        self.tensorboard_log, self.verbose = tensorboard_log, _whole("verbose", verbose)
        self.num_timesteps, self._logger_given = 0, False
        self.logger: Any = Logger()
        self._use_masks, self._seed_spent = bool(use_masks), False
        self._episodes: deque[Episode] = deque(maxlen=EPISODE_WINDOW)
        self._collector: Collector | None = None
        self._vector_view: Any = None
        self._log: TrainingLog | None = None
        if env is not None:
            env = make_env(env) if isinstance(env, str) else env
            source = source_for(env, use_masks=False)
            if observation_space is None:
                observation_space = source.observation_space
            if action_space is None:
                action_space = source.action_space
        if observation_space is None or action_space is None:
            raise ValueError("Give an env, or else both observation_space and action_space.")
        self._observing = ObservationCodec(observation_space)
        self._acting = action_codec(action_space)
        self._layout = flat_layout(self._observing, self._acting)
        self._predictor = Predictor(self._observing, self._acting)
        _check_basis(config.settings, self._layout)
        _check_memory(config.settings, self._layout)
        self._learner = _new_learner(ReplayBuffer(self._layout), config, _generator(self.seed))
        if env is not None:
            self.set_env(env)

    # Learning

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str = "PrototypeLSPI",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Take that many steps, rounded up to a whole vector step, and fit to all samples.

        What was learned before is kept, and the running episodes go on unless the environment was
        used in between. With `reset_num_timesteps=False` the counter and the log folder go on too.
        A callback that stops the run keeps the policy that it saw. After any exception, Ctrl-C
        included, the agent is whole and can be saved.
        """
        steps, callbacks = _whole("total_timesteps", total_timesteps), Callbacks(callback)
        if log_interval is not None:
            log_interval = _whole("log_interval", log_interval)
        if steps and self._collector is None:
            raise ValueError("learn needs an environment: call set_env(env), or load with env=.")
        self._open_logger(tb_log_name, new=reset_num_timesteps)
        if reset_num_timesteps:
            self.num_timesteps = 0
            self._episodes.clear()
        end = self.num_timesteps + steps
        bar = step_bar(self.num_timesteps, end) if progress_bar else None
        with self._loop(bar, log_interval) as loop:
            callbacks.start(self, {"total_timesteps": end, "tb_log_name": tb_log_name})
            finished = True
            if steps:
                finished = loop.collect(self._ready_collector(), self._range_check, end, callbacks)
            if self._learner.stale and (finished or self.last_fit is None):
                loop.refit(final=True)
            callbacks.end()
        return self

    def fit(
        self,
        data: Transitions,
        *,
        tb_log_name: str = "PrototypeLSPI",
        progress_bar: bool | None = None,
    ) -> Self:
        """Add logged transitions to the agent's samples and fit to them all.

        By default there is a progress bar if the log is large and the output is a terminal.
        """
        if not isinstance(data, Transitions):
            raise ValueError(
                f"fit takes Transitions, not {data!r:.80}; for a file, use Transitions.read(path)."
            )
        samples = to_samples(data, self._observing, self._acting)
        before, after = samples.observations, samples.next_observations
        if outlier := find_outlier(self._layout, self._observing.labels, before, after, after):
            warnings.warn(outlier.sentence(f"index {outlier.row}"), stacklevel=2)
        if progress_bar is None:
            progress_bar = before.size >= _LARGE_LOG and bool(sys.stdout) and sys.stdout.isatty()
        self._open_logger(tb_log_name, new=self.logger.dir is None)
        with self._loop(fit_bar(len(samples)) if progress_bar else None) as loop:
            with (gate := SignalGate()).installed(), gate:
                self._learner.add(samples, offline=True)
            loop.refit(final=True)
        return self

    def replan(
        self, *, gamma: float | None = None, reward: Callable[[Transitions], Any] | None = None
    ) -> Self:
        """Solve again from the samples held, for another discount or reward function.

        `reward` gets those samples and returns a reward for each, which replaces the old one.
        """
        samples, rewards = self._samples("replan"), None
        if gamma is not None:
            gamma = Settings.from_mapping({"gamma": gamma}).gamma
        if reward is not None:
            rewards = np.array(
                reward(to_transitions(samples, self._observing, self._acting)), float
            )
            if rewards.shape != (len(samples),) or not np.isfinite(rewards).all():
                raise ValueError(
                    f"reward must return {len(samples)} finite numbers, one for each transition, "
                    f"not {rewards!r:.80} of shape {rewards.shape}."
                )
        with fitting_threads():
            self._learner.replan(gamma, rewards)
        return self

    def forget_rewards(self) -> Self:
        """Keep what is known of the dynamics, and learn the reward anew from later samples."""
        self._learner.forget_rewards()
        return self

    def set_env(self, env: Any) -> None:
        """Learn from this environment from now on, keeping what has been learned."""
        env = make_env(env) if isinstance(env, str) else env
        source = source_for(env, self._use_masks and bool(self._acting.count))
        if not self._observing.accepts(source.observation_space):
            raise _mismatch("observation", source.observation_space, self.observation_space)
        if not self._acting.suits(source.action_space):
            raise _mismatch("action", source.action_space, self.action_space)
        warn_of_drift(source)
        self._learner.set_task(find_goals(env, self._observing))
        self._collector, self._vector_view = Collector(source, self._observing, self._acting), None
        self._range_check = RangeCheck(self._collector, self._acting, self._learner.rng)

    # Acting and understanding

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The greedy action for one observation or for each of a batch, and the next `state`.

        As with SB3's recurrent policies, pass that state to the next call. An episode starts where
        `episode_start` is True, or everywhere if `state` is None. It stays None while
        `memory_length` is 0. The policy has no randomness, so `deterministic` changes nothing.
        `action_masks` is True where an action is allowed.
        """
        act, memory = self._learner.act, self._learner.memory
        return self._predictor(act, memory, observation, state, episode_start, action_masks)

    def linear_policy(self) -> LinearPolicy:
        """The features, prototypes and weights that act, as a policy that needs no model."""
        if self._learner.controller is None:
            raise ValueError(
                "There is no policy yet: linear_policy needs a fit. Call learn or fit."
            )
        if (fit := self._learner.state.fit) is None:
            raise ValueError(
                "This agent was saved before linear policies existed. Call replan() to fit one."
            )
        return LinearPolicy(fit, self._observing, self._acting)

    def q_values(self, observation: Any, actions: Any = None) -> np.ndarray:
        """(actions,) or (batch, actions) discounted returns of the actions in `action_grid`.

        The linear policy acts after the first step. An action that the samples say nothing about
        has -inf. With `actions`, one for each observation, the result has one value for each.
        """
        if actions is None:
            if not has_full_grid(self._layout):
                raise ValueError(
                    f"With more than {MAX_GRID_AXES} action axes, or as many modes, say which actions "
                    "to value: q_values(observation, actions=actions)."
                )
            return ObservationFunction(
                self._observing, partial(inspection.q_values, self._learner)
            )(observation)
        rows, batched = self._observing.encode(observation)
        flat = self._acting.encode(actions if batched else [actions])
        if len(flat) != len(rows):
            raise ValueError(
                f"Got {len(flat)} actions for {len(rows)} observations; give one each."
            )
        values = inspection.q_values(self._learner, rows, flat)[:, 0]
        return values if batched else values[0]

    def features(self, observation: Any) -> np.ndarray:
        """The features that act, (K,) or (batch, K). They change at each refit."""
        return self.feature_map()(observation)

    def feature_map(self) -> Callable[[Any], np.ndarray]:
        """A copy of `features` that later learning leaves as it is."""
        features = partial(inspection.features, self._learner.controller, self._learner.memory)
        return ObservationFunction(self._observing, features)

    def explain(self, observation: Any) -> Explanation:
        """One observation's action values, nearest prototypes and novelty."""
        rows, batched = self._observing.encode(observation)
        if batched:
            raise ValueError(f"explain takes one observation, not a batch of {len(rows)}.")
        found = inspection.explain(self._learner, rows[0])
        prototypes = [self._observing.decode(np.asarray(row)) for row in found.prototypes]
        return Explanation(found.q_values, prototypes, found.distances, found.novelty)

    def diagnose(self) -> list[str]:
        """What looks wrong with the task or the fit, in plain sentences; empty if nothing does."""
        from protorefine.agents.diagnosis.findings import findings  # imports Numba

        successes = [success for _, _, success in self._episodes]
        return findings(self._learner, self._observing.labels, successes)

    def policy_value(self, policy: Any, observation: Any = None) -> Any:
        """Another policy's discounted return, estimated in the agent's model.

        Args:
            policy: An object with SB3's `predict`, or a function of one observation.
            observation: One or a batch; by default, those at which the samples' episodes start.

        Raises:
            ValueError: If the policy leaves the states and actions that the samples cover.
        """
        samples = self._samples("policy_value")
        stateless = flat_policy(policy, self._observing, self._acting)
        if observation is None and not samples.starts.any():
            raise ValueError("No episode starts among the samples; give the observations to value.")
        with fitting_threads():
            if self._learner.controller is None or self._learner.stale:
                self._learner.update()
            if self._learner.controller is None:
                raise ValueError("policy_value needs a fit, and none has succeeded.")
            memory = self._learner.memory

            def act(wide: np.ndarray) -> np.ndarray:
                if memory.length and policy is self:
                    return self._learner.act(wide, None)
                if memory.length and isinstance(policy, LinearPolicy) and policy._reads(memory):
                    return policy._linear.act(wide, None)
                return stateless(memory.own(wide))

            value = partial(inspection.policy_value, self._learner, self._acting, act)
            if observation is None:
                return value(samples.observations[samples.starts])
            return ObservationFunction(self._observing, value)(observation)

    def transitions(self) -> Transitions:
        """A copy of the samples that the agent holds, in the order taken."""
        return to_transitions(self._samples("transitions"), self._observing, self._acting)

    def plot_relevance(self, names: Sequence[str] | None = None, ax: Any = None) -> Any:
        """A bar chart of `relevance`, as a Matplotlib figure."""
        names = self._observing.labels if names is None else names
        return pictures.plot_relevance(self.relevance, names, ax)

    @property
    def relevance(self) -> np.ndarray:
        """For each flat coordinate, the metric's length of one std along it; the largest is 1."""
        controller = self._learner.controller
        return np.array(controller.relevance) if controller else np.ones(len(self._layout.low))

    @property
    def action_grid(self) -> np.ndarray:
        """The actions that the columns of `q_values` stand for."""
        controller = self._learner.controller
        return self._acting.decode(
            controller.action_grid if controller else self._learner.actions.grid
        )

    @property
    def model_kind(self) -> str | None:
        """The model in use: "counts", "kernel" or "network". None before the first fit."""
        return self._learner.controller.kind if self._learner.controller else None

    @property
    def memory_length(self) -> int:
        """The past steps that the policy reads. Before the first fit, the number asked for."""
        if self._learner.controller is None and isinstance(asked := self.settings.memory, int):
            return asked
        return self._learner.memory.length

    @property
    def last_fit(self) -> "FitReport | None":
        """How the latest fit ended."""
        return self._learner.report

    @property
    def fitted_model(self) -> "FittedModel | None":
        """The estimated model as a finite MDP, and its solution. It is built when first asked."""
        return self._learner.controller.fitted_model if self._learner.controller else None

    @property
    def settings(self) -> Settings:
        return self._learner.config.settings

    @property
    def gamma(self) -> float:
        return self.settings.gamma

    @property
    def use_masks(self) -> bool:
        return self._use_masks

    @property
    def observation_space(self) -> Space:
        return self._observing.space

    @property
    def action_space(self) -> Space:
        return self._acting.space

    @property
    def env(self) -> Any:
        """The environment as it was given, or None."""
        return self._collector.source.env if self._collector else None

    # Saving

    def save(self, path: PathOrFile) -> None:
        """Write the agent and its samples to an open file, or to a path, which gets ".zip"."""
        from protorefine.agents.checkpoint import format_3  # This imports Numba.

        SavedAgent(
            self.observation_space,
            self.action_space,
            self._learner.config,
            self.seed,
            self._seed_spent,
            self._use_masks,
            self.num_timesteps,
            None if self.tensorboard_log is None else os.fspath(self.tensorboard_log),
            list(self._episodes),
            *format_3.write(self._learner),
        ).write(path)

    @classmethod
    def load(cls, path: PathOrFile, env: Any = None, **changes: Any) -> Self:
        """Read what `save` wrote. `changes` are constructor options; new settings cause a refit."""
        if changes.keys() & {"observation_space", "action_space"}:
            raise ValueError("A saved agent keeps its spaces; load cannot change them.")
        saved = SavedAgent.read(path)
        with refusing_damage(path):
            learner = saved.learner(cls(**saved.options())._layout)
        options = {name: changes.pop(name) for name in _OPTIONS if name in changes}
        agent = cls(**saved.options() | options)
        settings = asdict(saved.config.settings) | saved.config.overrides()
        config = Config.from_mapping(settings | changes, _OPTIONS)
        if changes.keys() & {"basis", "model"}:  # A basis that a file names is never refused.
            _check_basis(config.settings, agent._layout)
        _check_memory(config.settings, agent._layout)
        agent._learner, agent.num_timesteps = learner, saved.num_timesteps
        agent._episodes.extend(saved.episodes)
        if options.get("seed") is None:
            agent._seed_spent = saved.seed_spent
        else:
            learner.rng = _generator(agent.seed)
        if env is not None:
            agent.set_env(env)
        with fitting_threads():
            learner.reconfigure(config)
        return agent

    # What SB3's callbacks ask of a model

    def set_logger(self, logger: Any) -> None:
        """Log to this SB3 `Logger` from now on, whatever `tensorboard_log` and `verbose` say."""
        sb3 = imported_sb3_logger()
        if not isinstance(logger, (Logger, sb3.Logger) if sb3 else Logger):
            raise ValueError(
                "set_logger takes a Logger, such as stable_baselines3.common.logger.configure "
                f"returns, not {logger!r:.80}."
            )
        self.logger, self._logger_given = logger, True

    @property
    def n_envs(self) -> int:
        """The copies of the environment that each step moves; 0 without an environment."""
        return self._collector.source.num_envs if self._collector else 0

    def get_env(self) -> Any:
        """The environment as SB3's callbacks use it; a single one is in a DummyVecEnv if it can."""
        if self._vector_view is None or isinstance(self._vector_view, SingleView):
            self._vector_view = vector_view(self.env)
        return self._vector_view

    def get_vec_normalize_env(self) -> Any:
        return next((env for env in wrappers(self.env) if "norm_obs" in vars(env)), None)

    @property
    def ep_info_buffer(self) -> list[dict[str, float]]:
        """The return "r" and length "l" of the latest training episodes."""
        return [{"r": reward, "l": length} for reward, length, _ in self._episodes]

    def dump_logs(self) -> None:
        if self._log is None:
            self.logger.dump(self.num_timesteps)
        else:
            self._log.dump()

    def _ready_collector(self) -> Collector:
        collector = self._collector
        assert collector is not None
        if not collector.was_reset:
            # The user's seed serves once: a resumed run must repeat, but not replay old episodes.
            collector.reset(
                int(self._learner.rng.integers(2**31)) if self._seed_spent else self.seed
            )
            self._seed_spent = True
        elif not collector.can_resume:
            collector.reset(None)
        return collector

    def _open_logger(self, name: str, new: bool) -> None:
        if self._logger_given:
            return
        root = self.tensorboard_log
        self.logger = Logger(
            None if root is None else run_folder(root, name, new=new), self.verbose
        )

    @contextmanager
    def _loop(self, bar: Any, interval: int | None = None) -> Iterator[TrainingLoop]:
        if self.settings.model == "network":
            require_jax()  # Otherwise the error would come only after the first steps.
        env_id = getattr(getattr(self.env, "spec", None), "id", None)
        samples = self._learner.buffer.samples
        terminations = samples.terminated[samples.terminated | samples.truncated].tolist()
        self._log = TrainingLog(
            self.logger,
            {**asdict(self.settings), "seed": self.seed, "env": env_id},
            start=self.num_timesteps,
            log_interval=interval,
            bar=bar,
            episodes=self._episodes,
            terminations=terminations[-len(self._episodes) :] if self._episodes else (),
        )
        try:
            with self._log:
                yield TrainingLoop(self, self._learner, self._observing, self._log)
        finally:
            self._log = None

    def _samples(self, caller: str) -> Samples:
        if not len(samples := self._learner.buffer.samples):
            raise ValueError(f"{caller} needs samples: call learn or fit first.")
        return samples


def _check_basis(settings: Settings, layout: Layout) -> None:
    counted = settings.model == "counts" or (settings.model == "auto" and layout.discrete)
    if settings.basis in COUNT_BASES and not counted:
        raise ValueError(
            f"basis={settings.basis!r} exists only where states are counted. On continuous states, "
            "use 'refined', or 'rbf' for radial basis functions."
        )


def _check_memory(settings: Settings, layout: Layout) -> None:
    if isinstance(length := settings.memory, str) or not length:
        return
    from protorefine.learner.memory import MAX_WINDOW, Signals  # This imports Numba.

    if (width := length * len(Signals.of(layout).columns)) > MAX_WINDOW:
        raise ValueError(
            f"memory={length} would add {width:,} values to each observation, and the limit is "
            f"{MAX_WINDOW}. Give fewer steps, or 'auto', which keeps only the values that help."
        )
    if layout.action_dims and (settings.model == "counts" or settings.basis in COUNT_BASES):
        raise ValueError(
            f"memory={length} cannot be counted, since past Box actions do not repeat. Give "
            "memory=0, or leave model and basis at their defaults."
        )


def _new_learner(buffer: ReplayBuffer, config: Config, rng: np.random.Generator) -> "Learner":
    # Numba and SciPy take longer to import than all the rest, so they wait for the first agent.
    from protorefine.learner.learner import Learner

    return Learner(buffer, config, rng)


def _whole(name: str, value: Any) -> int:
    # Floats pass, as SB3 users write 1e5.
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if not whole or value < 0:
        raise ValueError(f"{name} must be a whole number from 0 up, not {value!r}.")
    return int(value)


def _generator(seed: int | None) -> np.random.Generator:
    # A child stream: the environment's generator starts from the same seed.
    return np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])


def _mismatch(kind: str, theirs: Space, ours: Space) -> ValueError:
    return ValueError(
        f"The environment's {kind} space is {theirs}, but the agent's is {ours}. "
        "Use the environment and wrappers that the agent was made for; or, if it was fitted to "
        "logged data, fit again with this environment's spaces (protorefine fit --env)."
    )
