"""One training run: the agent, its evaluations and checkpoints, and its folder."""

import secrets
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from protorefine.agents.prototype_lspi import PrototypeLSPI
from protorefine.agents.runner.baseline import most_copies, require_baseline
from protorefine.agents.runner.evaluation import Evaluation, run_episodes
from protorefine.experiments.train.config import RunConfig
from protorefine.experiments.train.folder import Monitor, RunFolder
from protorefine.experiments.train.signals import StopRequest
from protorefine.logging.logger import run_folder

TENSORBOARD_NAME = "PrototypeLSPI"
# Every evaluation plays the same episodes, far from the seeds that `evaluate` takes by default.
FIRST_EVALUATION_SEED = 1_000_000


@dataclass(frozen=True)
class RunOptions:
    """How a run is watched and kept; nothing here changes what the agent learns."""

    log_folder: Path
    tensorboard: bool = True
    tensorboard_log: Path | None = None  # None: in the run's folder
    eval_freq: int = 0  # 0: no evaluation
    eval_episodes: int = 5
    n_eval_envs: int | None = None
    eval_env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    save_freq: int = 0  # 0: no checkpoints
    log_interval: int | None = None
    progress_bar: bool = False
    verbose: int = 0
    command: str = ""


class TrainingRun:
    """Trains an agent into a new run folder. However training ends, the agent is saved."""

    def __init__(
        self,
        config: RunConfig,
        options: RunOptions,
        trained_agent: Path | None = None,
        on_evaluation: Callable[[int, Evaluation], None] = lambda step, result: None,
    ) -> None:
        self.evaluations: dict[int, Evaluation] = {}
        self._options = options
        self._on_evaluation = on_evaluation
        self._resumed = trained_agent is not None
        self._stop = StopRequest()
        self._best_mean = -np.inf
        # Whatever the user may have got wrong is tried before a folder is made.
        with ExitStack() as envs:
            env = envs.enter_context(closing(config.recipe.make()))
            self.agent = _agent(config, env, trained_agent)
            require_baseline(self.agent.baseline)
            self._eval_envs: Sequence[gym.Env] = ()
            if options.eval_freq:
                copies = options.n_eval_envs or most_copies(self.agent.baseline)
                self._eval_envs = config.recipe.make_copies(
                    envs, options.eval_episodes, copies, **options.eval_env_kwargs
                )
            if self._eval_envs and options.eval_env_kwargs:
                self.agent.set_env(self._eval_envs[0])  # refuses spaces that do not fit
                self.agent.set_env(env)
            settings = {**asdict(self.agent.settings), "use_masks": self.agent.use_masks}
            if self.agent.max_deviation is not None:
                settings["max_deviation"] = np.squeeze(self.agent.max_deviation).tolist()
            if self.agent.exploration != 1:
                settings["exploration"] = self.agent.exploration
            if config.settings.get("cores", 1) != 1:  # A second core changes the run.
                settings["cores"] = config.settings["cores"]
            self.config = replace(config, seed=self.agent.seed, settings=settings)
            self._open_folders()
            self._envs = envs.pop_all()
        self.end = self.agent.num_timesteps + config.n_timesteps

    @property
    def stopped_by(self) -> signal.Signals | None:
        return self._stop.signal

    def train(self) -> None:
        with self._envs, self._stop:
            try:
                self.agent.save(self.folder.agent_file)
                self.agent.learn(
                    self.config.n_timesteps,
                    callback=self._on_step,
                    log_interval=self._options.log_interval,
                    tb_log_name=TENSORBOARD_NAME,
                    reset_num_timesteps=not self._resumed,
                    progress_bar=self._options.progress_bar,
                )
                self._stop.hold()
            except BaseException as error:
                self._stop.hold()
                # An interrupt inside compiled code can come out as an error of another type.
                if self._stop.signal is None:
                    self._rescue(error)
                    raise
            self.agent.save(self.folder.agent_file)

    @property
    def tensorboard_root(self) -> Path | None:
        """The folder under which TensorBoard finds this run and its neighbours."""
        options = self._options
        return (options.tensorboard_log or options.log_folder) if options.tensorboard else None

    def _open_folders(self) -> None:
        options, recipe = self._options, self.config.recipe
        if options.tensorboard_log:
            _require_writable(options.tensorboard_log / recipe.name)
        self.folder = RunFolder.create(options.log_folder, self.config, options.command)
        self._monitor = Monitor(self.folder, recipe.id)
        self.agent.verbose = options.verbose
        if options.tensorboard:
            shared = options.tensorboard_log
            parent = shared / recipe.name if shared else self.folder.path
            if self._resumed:  # or it would write into the latest folder, perhaps another run's
                run_folder(parent, TENSORBOARD_NAME)
            self.agent.tensorboard_log = str(parent)

    def _on_step(self, step_locals: dict[str, Any], _globals: object) -> bool:
        with self.agent.logger.guard("to the monitor file"):
            self._monitor.step(*(step_locals[name][0] for name in ("rewards", "dones", "infos")))
        if self._stop.signal is not None:
            return False
        step, options = self.agent.num_timesteps, self._options
        checkpoint = options.save_freq and step % options.save_freq == 0
        evaluate = options.eval_freq and (step % options.eval_freq == 0 or step == self.end)
        if checkpoint or evaluate:
            self.agent.save(self.folder.agent_file)
        if checkpoint:
            self.agent.save(self.folder.checkpoint_file(step))
        if evaluate:
            self._evaluate(step)
        return True

    def _evaluate(self, step: int) -> None:
        seeds = range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + self._options.eval_episodes)
        cap = self._options.max_episode_steps
        result = run_episodes(self.agent, self._eval_envs, seeds, max_steps=cap)
        if result.mean >= self._best_mean:  # a tie goes to the later agent, which has seen more
            self._best_mean = result.mean
            self.agent.save(self.folder.best_file)
        self.evaluations[step] = result
        self.folder.write_evaluations(self.evaluations)
        logger = self.agent.logger
        logger.record("eval/mean_reward", result.mean)
        logger.record("eval/mean_ep_length", result.lengths.mean())
        if not np.isnan(result.successes).all():
            logger.record("eval/success_rate", np.nanmean(result.successes))
        logger.dump(step)
        with logger.guard("to the console"):
            self._on_evaluation(step, result)

    def _rescue(self, error: BaseException) -> None:
        """Save at once, and again with the policy fitted to the samples since the last fit."""
        self.agent.save(self.folder.agent_file)
        error.add_note(f"What was learned is saved in {self.folder.agent_file}")
        with suppress(Exception):  # the fit may be what failed
            self.agent.learn(0, tb_log_name=TENSORBOARD_NAME, reset_num_timesteps=False)
            self.agent.save(self.folder.agent_file)


def _require_writable(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error


def _agent(config: RunConfig, env: gym.Env, trained_agent: Path | None) -> PrototypeLSPI:
    if trained_agent is None:
        seed = secrets.randbits(32) if config.seed is None else config.seed  # so it is on record
        return PrototypeLSPI(env, seed=seed, **config.agent_options)
    overrides = {**config.agent_options, "tensorboard_log": None}
    agent = PrototypeLSPI.load(trained_agent, env, **overrides)
    # Repeating the first run's seed must not set its random state back to the start.
    if config.seed in (None, agent.seed):
        return agent
    return PrototypeLSPI.load(trained_agent, env, seed=config.seed, **overrides)
