"""The loop of one call of `learn` or `fit`: step, store, refit, report."""

import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING, Protocol

import numpy as np

from protorefine.agents.runner.action_range import RangeCheck
from protorefine.agents.runner.callbacks import Callbacks, step_variables
from protorefine.agents.runner.collector import Collector, Step
from protorefine.agents.runner.signals import SignalGate
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.data.samples import Samples
from protorefine.learner.threads import fitting_threads
from protorefine.logging.model_view import MAX_PROTOTYPES_SHOWN, MAX_STATES_SHOWN, ModelView
from protorefine.logging.training_log import TrainingLog
from protorefine.models.outliers import find_outlier

if TYPE_CHECKING:
    from protorefine.learner.fit import Fit
    from protorefine.learner.learner import Learner

_SCREENED_TOGETHER = 500  # steps


class Agent(Protocol):
    num_timesteps: int

    def diagnose(self) -> list[str]: ...


class TrainingLoop:
    """Advances the agent's counter and its learner together, and tells the log."""

    def __init__(
        self, agent: Agent, learner: "Learner", observing: ObservationCodec, log: TrainingLog
    ) -> None:
        self._agent, self._learner, self._observing, self._log = agent, learner, observing, log
        self._unscreened: dict[int, Samples] = {}  # by step
        self._warned = False

    def collect(
        self, collector: Collector, check: RangeCheck, end: int, callbacks: Callbacks
    ) -> bool:
        """Step and refit until the counter reaches `end`; False if a callback stopped it first."""
        gate = SignalGate()
        with gate.installed(), collector.attended():
            while self._agent.num_timesteps < end:
                step = self._step(collector, check, gate)
                last = (now := self._agent.num_timesteps) >= end
                # A fit just before the closing one would hardly be used.
                due = self._learner.due and (end - now > now // 20 or not self._learner.report)
                # Before the callbacks, so that an evaluation at the last step sees the last policy.
                if refitting := self._learner.stale if last else due:
                    self.refit(final=last)
                if callbacks:
                    variables = step_variables(step, collector, self._observing)
                    with collector.lent():
                        if not callbacks.step(variables):
                            break
                        if refitting and not last:
                            callbacks.next_rollout()
            else:
                return True
        self._screen()
        return False

    def refit(self, final: bool) -> None:
        from protorefine.agents.diagnosis.forecasts import held_out_scores  # imports Numba

        self._screen()
        learner = self._learner
        with fitting_threads():
            unseen = learner.memory.widened(learner.buffer).since(learner.state.fitted_at)
            if len(unseen) and (old := learner.controller):
                self._log.held_out(lambda: held_out_scores(old, unseen, learner.config.gamma))
            report = learner.update()
        if report is None or (fit := learner.state.fit) is None:
            return
        view = self._view(fit) if self._log.shows_models else None
        numbers = asdict(report)
        numbers |= {f"log_{name}": value for name, value in (numbers.pop("log") or {}).items()}
        self._log.fit(numbers, view, final, fit.kind, self._agent.diagnose)

    def _view(self, fit: "Fit") -> ModelView:
        """The acting features and values, at the last layer's prototypes and at some samples."""
        linear, seen = fit.policy, fit.memory.widened(self._learner.buffer).samples.observations
        prototypes = (linear.prototypes or [seen[:0]])[-1]
        seen = np.unique(seen[:: 1 + len(seen) // MAX_STATES_SHOWN], axis=0)
        shown = np.linspace(
            0, len(prototypes) - 1, min(len(prototypes), MAX_PROTOTYPES_SHOWN), dtype=int
        )
        observations = np.vstack([prototypes[shown], seen])
        features, actions = linear.features(observations), linear.act(observations, None)
        return ModelView(
            fit.memory.own(observations),
            features @ fit.value_weights,
            actions[:, 0],
            features[:, shown - len(prototypes)],
            np.arange(len(shown)),
            fit.relevance,
            self._observing.labels,
        )

    def _step(self, collector: Collector, check: RangeCheck, gate: SignalGate) -> Step:
        agent = self._agent
        actions = check.actions(self._learner.buffer)  # A trial may reset the environment.
        collector.prepare(agent.num_timesteps)
        if actions is None:
            actions = self._learner.explore(
                collector.observations, collector.masks, collector.starts
            )
        check.add(step := collector.step(actions, agent.num_timesteps))
        with gate:
            if len(samples := step.samples):
                self._learner.add(samples, stepped=step.stepped)
            agent.num_timesteps += collector.source.num_envs
        self._log.step(agent.num_timesteps)
        if step.episodes:
            terminated = step.rows.terminated[list(step.episodes)].tolist()
            self._log.episodes(list(step.episodes.values()), terminated)
        if len(samples) and not self._warned:
            self._unscreened[agent.num_timesteps] = samples
            if len(self._unscreened) >= _SCREENED_TOGETHER:
                self._screen()
        return step

    def _screen(self) -> None:
        """Warn, once, of an outlier among the latest steps."""
        steps, self._unscreened = self._unscreened, {}
        if not steps:
            return
        before = np.vstack([part.observations for part in steps.values()])
        after = np.vstack([part.next_observations for part in steps.values()])
        usual = self._learner.buffer.samples.next_observations
        if outlier := find_outlier(
            self._learner.layout, self._observing.labels, before, after, usual
        ):
            step = np.repeat(list(steps), list(map(len, steps.values())))[outlier.row]
            self._warned = True
            warnings.warn(outlier.sentence(f"step {step}"), stacklevel=5)
