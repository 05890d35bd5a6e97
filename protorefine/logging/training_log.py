"""What one call of `learn` or `fit` writes to its logger, and when."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np

from protorefine.logging.logger import Guard, Logger, imported_sb3_logger
from protorefine.logging.model_view import ModelView, write_projector
from protorefine.logging.pictures import model_pictures
from protorefine.logging.text import diagnosis_text, settings_text

Episode = tuple[float, int, bool | None]  # return, length, success

EPISODE_WINDOW = 100  # as in SB3, so that curves are comparable
MAX_RELEVANCE_CURVES = 32
# Drawing and diagnosing cost as much as a small fit, so they wait for steps to grow this much.
PICTURE_GROWTH = 4
_STEP_WINDOW = 250
FIRST_PICTURE_STEP = 1000
MODEL_KINDS = ("counts", "kernel", "network")  # in the order of their numbers in `model/kind`
_NOT_TENSORBOARD = ("stdout", "log", "json", "csv")  # SB3's other outputs
# The fields of a fit's report that do not go under `train/`.
FIT_TAGS = {
    "samples": "model/samples",
    "model_states": "model/states",
    "model_error": "model/next_state_error",
    "reward_error": "model/reward_error",
    "seconds": "time/fit_seconds",
}


class TrainingLog:
    """A context in which to report steps, episodes and fits.

    Args:
        logger: This package's or SB3's.
        start: The agent's step count on entry.
        log_interval: Episodes between dumps. By default each episode is dumped unless it
            comes soon after the last dump.
        bar: A progress bar to show meanwhile.
        episodes: The latest episodes, for a caller that keeps them from one call to the next.
        terminations: Whether each of those terminated.
    """

    def __init__(
        self,
        logger: Any,
        hyperparameters: Mapping[str, Any],
        *,
        start: int,
        log_interval: int | None = None,
        bar: Any = None,
        episodes: deque[Episode] | None = None,
        terminations: Iterable[bool] = (),
    ) -> None:
        self._logger, self._guard = logger, Guard()
        self._sb3 = None if isinstance(logger, Logger) else imported_sb3_logger()
        self._hyperparameters = hyperparameters
        self._log_interval = log_interval
        self._episodes = deque(maxlen=EPISODE_WINDOW) if episodes is None else episodes
        self._terminations = deque(terminations, maxlen=EPISODE_WINDOW)
        self._bar = bar
        self._rewards: deque[float] = deque(maxlen=_STEP_WINDOW)
        self._start = self._step = self._dumped_step = start
        self._started = time.perf_counter()
        self._new_episodes, self._due = 0, False
        self._picture_step = max(FIRST_PICTURE_STEP, PICTURE_GROWTH * start)
        self._undrawn: ModelView | None = None
        self._kind: str | None = None
        self._diagnose: Callable[[], Sequence[str]] | None = None

    def __enter__(self) -> Self:
        if self._sb3:
            text = settings_text(self._hyperparameters)
            self._logger.record("hyperparameters", text, exclude=_NOT_TENSORBOARD)
        else:
            self._logger.hyperparameters(self._hyperparameters, at_next_dump=True)
        if self._bar:
            with self._guard("the progress bar"):
                self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._draw()
            if self._step > self._dumped_step or self._logger.name_to_value:
                self.dump()
        finally:
            if not self._sb3:
                self._logger.close()
            if self._bar:
                with self._guard("the progress bar"), suppress(SystemExit):
                    self._bar.stop()  # Rich answers a closed pipe with SystemExit

    @property
    def shows_numbers(self) -> bool:
        return bool(self._sb3 or self._logger.dir is not None or self._logger.verbose)

    @property
    def shows_models(self) -> bool:
        if self._sb3:
            wanted = self._sb3.TensorBoardOutputFormat
            return any(isinstance(output, wanted) for output in self._logger.output_formats)
        return self._logger.dir is not None

    def step(self, num_timesteps: int, rewards: Iterable[float] = ()) -> None:
        # A dump waits until its step is over, so that a callback's values go into the same one.
        if self._due:
            self.dump()
        self._step = num_timesteps
        self._rewards.extend(rewards)
        if self._bar:
            self._bar.update(0, completed=num_timesteps)

    def episodes(self, ended: Sequence[Episode], terminated: Iterable[bool] = ()) -> None:
        """Record the episodes that ended at this step."""
        self._episodes.extend(ended)
        self._terminations.extend(terminated)
        self._new_episodes += len(ended)
        if self._bar:
            self._bar.update(0, description=f"last return {ended[-1][0]:.5g}")
        if self._log_interval is None:
            due = self._step - self._dumped_step > min(self._step / 50, 1000)
        else:
            due = self._new_episodes >= self._log_interval
        if due:
            self._new_episodes, self._due = 0, True

    def fit(
        self,
        report: Mapping[str, Any],
        view: ModelView | None = None,
        final: bool = False,
        kind: str | None = None,
        diagnose: Callable[[], Sequence[str]] | None = None,
        hurried: bool = False,
    ) -> None:
        """For a `hurried` loop, pictures and the diagnosis wait until the end."""
        if kind is not None:
            self._logger.record("model/kind", MODEL_KINDS.index(kind))
        for name, value in report.items():
            if value is not None:
                number = int(value) if isinstance(value, bool | np.bool_) else value
                self._logger.record(FIT_TAGS.get(name, f"train/{name}"), number)
        if view is not None and self.shows_models:
            with self._guard("the model"):
                self._record_model(view)
            self._undrawn, self._kind, self._diagnose = view, kind, diagnose
            if final or (self._step >= self._picture_step and not hurried):
                self._draw()
        self._due = True

    def held_out(self, score: Callable[[], Mapping[str, float | None]]) -> None:
        """Record a fit's scores on later samples, computed only if there is an output for them."""
        if self.shows_numbers:
            with self._guard("the held-out scores"):
                for name, value in score().items():
                    if value is not None:
                        self._logger.record(f"model/{name}", value)

    def dump(self) -> None:
        """Write the episodes' means and the speed, with whatever else has been recorded."""
        elapsed, record = time.perf_counter() - self._started, self._logger.record
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self._step, exclude="tensorboard")
        if self._step > self._dumped_step:  # a curve has one point at each step
            record("time/fps", int((self._step - self._start) / elapsed))
            with self._guard("the episodes"):
                self._record_rollout()
        self._dumped_step, self._due = self._step, False
        with self._guard("to the logger"):
            self._logger.dump(self._step)

    def _record_rollout(self) -> None:
        record = self._logger.record
        if self._episodes:
            rewards, lengths, outcomes = zip(*self._episodes, strict=True)
            record("rollout/ep_rew_mean", fmean(rewards))
            record("rollout/ep_len_mean", fmean(lengths))
            if successes := [outcome for outcome in outcomes if outcome is not None]:
                record("rollout/success_rate", fmean(successes))
        elif len(self._rewards) == _STEP_WINDOW:  # A plant may never end an episode.
            record("rollout/step_rew_mean", fmean(self._rewards))
        if self._terminations:
            record("rollout/terminated_rate", fmean(self._terminations))

    def _record_model(self, view: ModelView) -> None:
        self._logger.record("model/values", view.values, exclude=_NOT_TENSORBOARD)
        if len(view.relevance) > MAX_RELEVANCE_CURVES:
            self._logger.record("relevance/all", view.relevance, exclude=_NOT_TENSORBOARD)
        else:
            for label, relevance in zip(view.labels, view.relevance, strict=True):
                # SB3 writes a CSV file's header without quotes.
                hidden = ("stdout", "log", *["csv"] * ("," in label or '"' in label))
                self._logger.record(f"relevance/{label}", relevance, exclude=hidden)

    def _draw(self) -> None:
        view, self._undrawn = self._undrawn, None
        if view is None:
            return
        self._picture_step = PICTURE_GROWTH * self._step
        if self._kind and self._diagnose:
            with self._guard("the diagnosis"):
                text = diagnosis_text(self._kind, self._diagnose())
                self._logger.record("diagnosis", text, exclude=_NOT_TENSORBOARD)
        with self._guard("the pictures"):
            for name, figure in model_pictures(view).items():
                picture = self._sb3.Figure(figure, close=False) if self._sb3 else figure
                self._logger.record(f"pictures/{name}", picture, exclude=_NOT_TENSORBOARD)
        if view.features.shape[1] and self._logger.dir is not None:
            with self._guard("to the projector"):
                write_projector(view, Path(self._logger.dir))
