"""Act, observe, refit and report: the steps of both `learn` and the user's own loop."""

import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING, Protocol

import numpy as np

from protorefine.agents.runner.action_range import RangeCheck
from protorefine.agents.runner.background import Background
from protorefine.agents.runner.callbacks import Callbacks, step_variables
from protorefine.agents.runner.collector import Collector, Episode, Step
from protorefine.agents.runner.pilot import Pilot
from protorefine.agents.runner.refit import Refitted, Wanted, refit
from protorefine.agents.runner.signals import SignalGate
from protorefine.agents.spaces.codec import AgentCodec, Decision
from protorefine.data.samples import Samples
from protorefine.logging.logger import Guard
from protorefine.logging.training_log import TrainingLog
from protorefine.models.outliers import find_outlier

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner

_SCREENED_TOGETHER = 500  # steps


class Agent(Protocol):
    num_timesteps: int

    def diagnose(self) -> list[str]: ...


class TrainingLoop:
    """Advances the agent's counter and its learner together, and tells the log.

    Attributes:
        gate: While it is installed, Ctrl-C never leaves a step half stored.
    """

    def __init__(
        self,
        agent: Agent,
        learner: "Learner",
        codec: AgentCodec,
        pilot: Pilot,
        log: TrainingLog,
        background: bool,
    ) -> None:
        self._agent, self._learner, self._codec, self._pilot = agent, learner, codec, pilot
        self._log, self._guard, self.gate = log, Guard(), SignalGate()
        self._background = Background(learner) if background else None
        self._unscreened: dict[int, Samples] = {}  # by step
        self._warned = False

    def act(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        starts: np.ndarray,
        resetting: np.ndarray | None = None,
    ) -> Decision:
        """An exploring action for each copy's flat observation."""
        seen = self._pilot.seen(observations, masks, resetting)
        outputs = self._learner.explore(seen.rows, masks, starts, resetting)
        return self._codec.decision(seen, outputs)

    def observe(
        self, own: Samples, stepped: np.ndarray, episodes: dict[int, Episode], logged: bool = False
    ) -> None:
        """Store the flat samples of the copies that `stepped`, of which some ended `episodes`.

        Steps that are `logged` were somebody else's.
        """
        agent, copies = self._agent, np.flatnonzero(stepped)
        samples = self._pilot.learnable(own, stepped) if len(own) else own
        with self.gate:
            if len(samples):
                self._learner.add(samples, logged, stepped, thin=self._background is None)
            agent.num_timesteps += len(stepped)
            for copy in episodes:
                self._pilot.end(copy)
        self._log.step(agent.num_timesteps, own.rewards.tolist())
        if episodes:
            terminated = own.terminated[copies.searchsorted(list(episodes))].tolist()
            self._log.episodes(list(episodes.values()), terminated)
        if len(samples) and not self._warned and self._background is None:
            self._unscreened[agent.num_timesteps] = samples
            if len(self._unscreened) >= _SCREENED_TOGETHER:
                self._screen()

    def keep_up(self, due: bool) -> bool:
        """Fit if one is `due`, or see to the background fit. True if a fit has ended."""
        if (background := self._background) is None:
            if due:
                self.refit(final=False)
            return due
        with self.gate:
            if refitted := background.collect():
                self._report(refitted, final=False)
            elif due and background.idle:
                background.start(self._wanted)
        return refitted is not None

    def refit(self, final: bool) -> None:
        """Fit to all samples, and wait for it."""
        self._screen()
        if self._background:
            self._background.finish()
            self.keep_up(due=False)
            self._learner.thin()
        self._report(refit(self._learner, self._wanted, self._guard), final)

    def close(self) -> None:
        """Take a background fit that has ended, and stop one that has not."""
        if self._background:
            try:
                self.keep_up(due=False)
            finally:
                self._background.close()
        self._screen()

    def collect(
        self, collector: Collector, check: RangeCheck | None, end: int, callbacks: Callbacks
    ) -> bool:
        """Step and refit until the counter reaches `end`; False if a callback stopped it first."""
        with self.gate.installed(), collector.attended():
            while self._agent.num_timesteps < end:
                step = self._step(collector, check)
                last = (now := self._agent.num_timesteps) >= end
                # A fit just before the closing one would hardly be used.
                due = self._learner.due and (end - now > now // 20 or not self._learner.report)
                refitted = not last and self.keep_up(due)
                # Before the callbacks, so that an evaluation at the last step sees the last policy.
                if last and self._learner.stale:
                    self.refit(final=True)
                if callbacks:
                    variables = step_variables(step, collector, self._codec.observing)
                    with collector.lent():
                        if not callbacks.step(variables):
                            return False
                        if refitted:
                            callbacks.next_rollout()
        return True

    def _step(self, collector: Collector, check: RangeCheck | None) -> Step:
        steps_taken, baseline = self._agent.num_timesteps, self._codec.baseline
        trial = check.actions(self._learner.buffer) if check else None  # It may reset the copies.
        if baseline and baseline.borrowed:
            collector.running = baseline.borrowed = False
        collector.prepare(steps_taken)
        if baseline:
            for copy in np.flatnonzero(collector.starts).tolist():
                self._pilot.end(copy)
        if trial is None:
            decision = self.act(
                collector.observations,
                collector.masks,
                collector.starts,
                collector.source.resetting,
            )
        else:
            decision = Decision(self._codec.acting.decode(trial), trial)
        step = collector.step(decision, steps_taken)
        if check:
            check.add(step)
        self.observe(step.samples, step.stepped, step.episodes)
        return step

    @property
    def _wanted(self) -> Wanted:
        return Wanted(self._log.shows_numbers, self._log.shows_models, self._codec.labels)

    def _report(self, refitted: Refitted, final: bool) -> None:
        (report, scores, view), learner = refitted, self._learner
        self._log.held_out(lambda: scores)
        if report is None or (fit := learner.state.fit) is None:
            return
        numbers = asdict(report)
        numbers |= {f"log_{name}": value for name, value in (numbers.pop("log") or {}).items()}
        if learner.band:
            numbers["follows_baseline"] = learner.band.follows
        hurried = self._background is not None
        self._log.fit(numbers, view, final, fit.kind, self._agent.diagnose, hurried)

    def _screen(self) -> None:
        """Warn, once, of an outlier among the latest steps."""
        steps, self._unscreened = self._unscreened, {}
        if not steps:
            return
        before = np.vstack([part.observations for part in steps.values()])
        after = np.vstack([part.next_observations for part in steps.values()])
        usual = self._learner.buffer.samples.next_observations
        if outlier := find_outlier(self._learner.layout, self._codec.labels, before, after, usual):
            step = np.repeat(list(steps), list(map(len, steps.values())))[outlier.row]
            self._warned = True
            warnings.warn(outlier.sentence(f"step {step}"), stacklevel=5)
