"""The agent as users meet it: SB3's verbs around the learner."""

import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Never, Self

import numpy as np
from gymnasium import Space

from protorefine.agents.checkpoint.agent import SavedAgent
from protorefine.agents.checkpoint.archive import PathOrFile, refusing_damage
from protorefine.agents.goals import find_goals
from protorefine.agents.inspectable import Inspectable
from protorefine.agents.options import (
    check_basis,
    check_memory,
    flag,
    generator,
    mismatch,
    whole,
)
from protorefine.agents.runner.action_range import RangeCheck
from protorefine.agents.runner.baseline import Absent
from protorefine.agents.runner.callbacks import Callbacks
from protorefine.agents.runner.collector import Collector, make_env, warn_of_drift
from protorefine.agents.runner.layers import wrappers
from protorefine.agents.runner.loop import TrainingLoop
from protorefine.agents.runner.own_loop import OwnLoop, closed_at_exit
from protorefine.agents.runner.pilot import Pilot
from protorefine.agents.runner.sources import source_for
from protorefine.agents.runner.views import SingleView, vector_view
from protorefine.agents.spaces.codec import AgentCodec
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.agents.spaces.policies import Predictor
from protorefine.agents.spaces.transitions import take_names
from protorefine.config import Config
from protorefine.data.transitions import Transitions
from protorefine.files import PathLike
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.threads import fitting_threads
from protorefine.logging.logger import Logger, imported_sb3_logger, run_folder
from protorefine.logging.progress import fit_bar, step_bar
from protorefine.logging.training_log import EPISODE_WINDOW, TrainingLog
from protorefine.models.network.availability import require_device, require_jax
from protorefine.models.outliers import find_outlier
from protorefine.settings import Settings

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

# The options that are not settings.
_OPTIONS = (
    "seed",
    "tensorboard_log",
    "verbose",
    "use_masks",
    "baseline",
    "max_deviation",
    "exploration",
    "background",
    "observation_names",
)
_RUN_NAME = "PrototypeLSPI"
_LARGE_LOG = 20_000  # observation values, from which a fit takes seconds


class PrototypeLSPI(Inspectable):
    """Estimates a model from samples, builds features by prototype refinement, acts by LSPI.

    Args:
        env: A Gymnasium id, environment or vector environment, or an SB3 VecEnv.
        observation_space, action_space: In place of `env`, to learn from logged data.
        observation_names: One for each value of an observation. By default, those of a log.
        seed: For the agent's own generator and the environment's first reset.
        tensorboard_log: The folder under which each run gets one of its own.
        verbose: From 1, print what is logged.
        use_masks: Obey the environment's `info["action_mask"]` or `action_masks()`.
        baseline: The user's controller: a function of one observation, or an object with SB3's
            `predict`. If it has a state, it must have a `reset`.
        max_deviation: For a Box, the most that an action differs from the baseline's, in its own
            units. For finite actions, the largest share of exploring steps that differ.
        exploration: A factor on all exploring noise and random actions.
        background: Fit in another process, while the loop goes on with the last policy.
        **settings: gamma, basis, learn_metric, n_prototypes, max_samples, max_states, model,
            lookahead, memory, device, cores; and, for benchmarks, any tuned number of `Config` by
            its dotted name.
    """

    def __init__(
        self,
        env: Any = None,
        *mistaken: Never,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        observation_names: Sequence[str] | None = None,
        seed: int | None = None,
        tensorboard_log: PathLike | None = None,
        verbose: int = 0,
        use_masks: bool = True,
        baseline: Any = None,
        max_deviation: Any = None,
        exploration: float = 1.0,
        background: bool = False,
        **settings: Any,
    ) -> None:
        if mistaken:
            raise ValueError(
                "The environment comes first and all else by name, with no policy such as SB3's "
                "'MlpPolicy': PrototypeLSPI('CartPole-v1', gamma=0.99)."
            )
        config = Config.from_mapping(settings, _OPTIONS)
        require_device(config.hardware.device)
        self._use_masks, self._background = (
            flag("use_masks", use_masks),
            flag("background", background),
        )
        if not isinstance(tensorboard_log, str | os.PathLike | None):
            raise ValueError(f"tensorboard_log must be a folder or None, not {tensorboard_log!r}.")
        self.seed = None if seed is None else whole("seed", seed)
        self.tensorboard_log, self.verbose = tensorboard_log, whole("verbose", verbose)
        self.num_timesteps, self._logger_given = 0, False
        self.logger: Any = Logger()
        self._seed_spent = False
        self._episodes = deque(maxlen=EPISODE_WINDOW)
        self._collector: Collector | None = None
        self._vector_view: Any = None
        self._log: TrainingLog | None = None
        self._own_loop: OwnLoop | None = None
        self._own_run: tuple[TrainingLoop, ExitStack] | None = None  # its log and its worker
        if env is not None:
            env = make_env(env) if isinstance(env, str) else env
            source = source_for(env, use_masks=False)
            if observation_space is None:
                observation_space = source.observation_space
            if action_space is None:
                action_space = source.action_space
        if observation_space is None or action_space is None:
            raise ValueError("Give an env, or else both observation_space and action_space.")
        observing = ObservationCodec(observation_space, observation_names)
        self._codec = AgentCodec(observing, action_space, baseline, max_deviation)
        self._predictor, self._pilot = Predictor(self._codec), Pilot(self._codec)
        check_basis(config.settings, self._layout)
        check_memory(config.settings, self._layout)
        self._learner = _new_learner(ReplayBuffer(self._layout), config, generator(self.seed))
        self._learner.band = self._codec.band
        self._learner.caution.share, self.exploration = self._codec.share, exploration
        if env is not None:
            self.set_env(env)
        self._warm_up()

    # Learning

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str = _RUN_NAME,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Take that many steps, rounded up to a whole vector step, and fit to all samples.

        What was learned before is kept, and the running episodes go on unless the environment was
        used in between. With `reset_num_timesteps=False` the counter and the log folder go on too.
        A callback that stops the run keeps the policy that it saw. After any exception, Ctrl-C
        included, the agent is whole and can be saved.
        """
        steps, callbacks = whole("total_timesteps", total_timesteps), Callbacks(callback)
        if log_interval is not None:
            log_interval = whole("log_interval", log_interval)
        if steps and self._collector is None:
            raise ValueError("learn needs an environment: call set_env(env), or load with env=.")
        self._end_own_run()
        if steps:
            self.close()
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
                # The check takes actions of its own, which any limit on exploring rules out.
                check = None if self._codec.band or self.exploration < 1 else self._range_check
                finished = loop.collect(self._ready_collector(), check, end, callbacks)
            if self._learner.stale and (finished or self.last_fit is None):
                loop.refit(final=True)
            callbacks.end()
        self._warm_up()
        return self

    def act(self, observation: Any, action_masks: Any = None) -> Any:
        """The action to apply now in your own loop. Unlike `predict`'s, it explores.

        Follow each call with `observe`, and end the loop with `close`.
        """
        own, loop = self._own()
        return own.act(loop, observation, action_masks)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        next_action_masks: Any = None,
    ) -> None:
        """Learn from one step, with the action that was really applied, and fit if that is due.

        After `terminated` or `truncated`, the next observation starts an episode. With
        `background=True` this never waits for a fit.
        """
        own, loop = self._own()
        ends = terminated, truncated
        own.observe(loop, observation, action, reward, next_observation, ends, next_action_masks)

    def close(self) -> None:
        """End the loop of `act` and `observe`: its episode, its log, and any fit in the background.

        The agent keeps all samples and its last whole fit, and can go on. No environment is closed.
        """
        if self._own_loop is not None:
            self._own_loop.end()
            self._own_loop, self._pilot = None, Pilot(self._codec)
        self._end_own_run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def fit(
        self,
        data: Transitions,
        *,
        tb_log_name: str = _RUN_NAME,
        progress_bar: bool | None = None,
    ) -> Self:
        """Add logged transitions to the agent's samples and fit to them all.

        By default there is a progress bar if the log is large and the output is a terminal.
        """
        if not isinstance(data, Transitions):
            raise ValueError(
                f"fit takes Transitions, not {data!r:.80}; for a file, use Transitions.read(path)."
            )
        samples = self._codec.samples(data)
        take_names(data, self._observing, self._acting)
        before, after = samples.observations, samples.next_observations
        if outlier := find_outlier(self._layout, self._codec.labels, before, after, after):
            warnings.warn(outlier.sentence(f"index {outlier.row}"), stacklevel=2)
        if progress_bar is None:
            progress_bar = before.size >= _LARGE_LOG and bool(sys.stdout) and sys.stdout.isatty()
        self._end_own_run()
        self._open_logger(tb_log_name, new=self.logger.dir is None)
        with self._loop(fit_bar(len(samples)) if progress_bar else None) as loop:
            with loop.gate.installed(), loop.gate:
                self._learner.add(samples, offline=True)
            loop.refit(final=True)
        self._warm_up()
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
            rewards = np.array(reward(self._codec.transitions(samples)), float)
            if rewards.shape != (len(samples),) or not np.isfinite(rewards).all():
                raise ValueError(
                    f"reward must return {len(samples)} finite numbers, one for each transition, "
                    f"not {rewards!r:.80} of shape {rewards.shape}."
                )
        with fitting_threads():
            self._learner.replan(gamma, rewards)
        self._warm_up()
        return self

    def forget_rewards(self) -> Self:
        """Keep what is known of the dynamics, and learn the reward anew from later samples."""
        self._learner.forget_rewards()
        self._warm_up()
        return self

    def set_env(self, env: Any) -> None:
        """Learn from this environment from now on, keeping what has been learned."""
        env = make_env(env) if isinstance(env, str) else env
        source = source_for(env, self._use_masks and bool(self._acting.count))
        if not self._observing.accepts(source.observation_space):
            raise mismatch("observation", source.observation_space, self.observation_space)
        if not self._acting.suits(source.action_space):
            raise mismatch("action", source.action_space, self.action_space)
        warn_of_drift(source)
        # The reward function is the user's code, which no worker holds.
        self._learner.set_task(None if self._background else find_goals(env, self._observing))
        self._collector, self._vector_view = Collector(source, self._observing, self._acting), None
        self._range_check = RangeCheck(self._collector, self._acting, self._learner.rng)

    # Acting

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
        `memory_length` is 0, unless a baseline has a state. The policy has no randomness, so
        `deterministic` changes nothing. `action_masks` is True where an action is allowed.
        """
        act, memory = self._learner.act, self._learner.memory
        return self._predictor(act, memory, observation, state, episode_start, action_masks)

    @property
    def use_masks(self) -> bool:
        return self._use_masks

    @property
    def env(self) -> Any:
        """The environment as it was given, or None."""
        return self._collector.source.env if self._collector else None

    # Saving

    def save(self, path: PathOrFile) -> None:
        """Write the agent and its samples to an open file, or to a path, which gets ".zip"."""
        from protorefine.agents.checkpoint import format_3  # This imports Numba.

        learner = self._learner.snapshot()  # Another thread, or a signal's handler, may be saving.
        SavedAgent(
            self.observation_space,
            self.action_space,
            learner.config,
            self.seed,
            self._seed_spent,
            self._use_masks,
            self.num_timesteps,
            None if self.tensorboard_log is None else os.fspath(self.tensorboard_log),
            list(self._episodes),
            *format_3.write(learner),
            exploration=learner.caution.factor,
            has_baseline=learner.band is not None,
            max_deviation=np.asarray(self._codec.most).tolist(),
            observation_names=self.observation_names,
        ).write(path)

    @classmethod
    def load(cls, path: PathOrFile, env: Any = None, **changes: Any) -> Self:
        """Read what `save` wrote. `changes` are constructor options; new settings cause a refit."""
        if changes.keys() & {"observation_space", "action_space"}:
            raise ValueError("A saved agent keeps its spaces; load cannot change them.")
        saved = SavedAgent.read(path)
        options = {name: changes.pop(name) for name in _OPTIONS if name in changes}
        if options.get("baseline") is None:
            options.pop("baseline", None)
        elif not saved.has_baseline:
            raise ValueError(
                "This agent was saved without a baseline. To give it one, make a new agent with "
                "baseline=, and fit it to this one's transitions()."
            )
        own = saved.options()
        own["baseline"] = Absent() if saved.has_baseline else None
        with refusing_damage(path):
            written = cls(**own)._codec
            learner = saved.learner(written.layout, written.band)
        agent = cls(**own | options)
        if agent._layout.n_actions != written.layout.n_actions:
            raise ValueError(
                "With so few whole actions, load can change max_deviation but cannot add or "
                "remove it. Make a new agent, and fit it to this one's transitions()."
            )
        settings = asdict(saved.config.settings) | saved.config.overrides()
        config = Config.from_mapping(settings | changes, _OPTIONS)
        require_device(config.hardware.device)
        if changes.keys() & {"basis", "model"}:  # A basis that a file names is never refused.
            check_basis(config.settings, agent._layout)
        check_memory(config.settings, agent._layout)
        agent._learner, agent.num_timesteps = learner, saved.num_timesteps
        learner.caution.share = agent._codec.share
        agent.exploration = options.get("exploration", saved.exploration)
        agent._episodes.extend(saved.episodes)
        if options.get("seed") is None:
            agent._seed_spent = saved.seed_spent
        else:
            learner.rng = generator(agent.seed)
        if env is not None:
            agent.set_env(env)
        with fitting_threads():
            learner.reconfigure(config)
            if (band := agent._codec.band) and not band.same_as(written.band):
                learner.rescale(band)
        agent._warm_up()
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

    def _warm_up(self) -> None:
        """Do now what would make the first calls of `act` and `observe` wait."""
        if self._background:
            from protorefine.agents.runner.warm_up import warm_up  # This imports Numba.

            warm_up(self._learner, logs=self.tensorboard_log is not None)

    def _own(self) -> tuple[OwnLoop, TrainingLoop]:
        if self._own_run is None:
            if self._log is not None:
                raise ValueError("act and observe cannot be called while learn is running.")
            self._open_logger(_RUN_NAME, new=self.logger.dir is None)
            if self._own_loop is None:
                self._own_loop, self._pilot = (
                    OwnLoop(self._codec, self._learner),
                    Pilot(self._codec),
                )
                if self._collector:  # Its episodes have lost their baseline and their memory.
                    self._collector.running = False
            stack = ExitStack()
            self._own_run = stack.enter_context(self._loop(None)), stack
            stack.enter_context(closed_at_exit(self))
        assert self._own_loop is not None
        return self._own_loop, self._own_run[0]

    def _end_own_run(self) -> None:
        if self._own_loop:
            self._own_loop.note_other_samples()
        if run := self._own_run:
            self._own_run = None
            run[1].close()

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
        if self.settings.model == "network" and not self._background:
            require_jax()  # Otherwise the error would come only after the first steps.
        env_id = getattr(getattr(self.env, "spec", None), "id", None)
        samples = self._learner.buffer.samples
        terminations = samples.terminated[samples.terminated | samples.truncated].tolist()
        self._log = TrainingLog(
            self.logger,
            {**asdict(self.settings), "seed": self.seed, "env": env_id, **self._limits},
            start=self.num_timesteps,
            log_interval=interval,
            bar=bar,
            episodes=self._episodes,
            terminations=terminations[-len(self._episodes) :] if self._episodes else (),
        )
        try:
            parts = self._learner, self._codec, self._pilot, self._log, self._background
            with self._log, closing(TrainingLoop(self, *parts)) as loop:
                yield loop
        finally:
            self._log = None

    @property
    def _limits(self) -> dict[str, Any]:
        """The limits on exploring that the user has set, for the log."""
        most, factor = self.max_deviation, self.exploration
        limits = {} if most is None else {"max_deviation": str(np.squeeze(most))}
        return limits if factor == 1 else limits | {"exploration": factor}


def _new_learner(buffer: ReplayBuffer, config: Config, rng: np.random.Generator) -> "Learner":
    # Numba and SciPy take longer to import than all the rest, so they wait for the first agent.
    from protorefine.learner.learner import Learner

    return Learner(buffer, config, rng)
