"""One fit, with all that the log wants to know of it. It runs here or in the worker process."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from protorefine.learner.threads import fitting_threads
from protorefine.logging.logger import Guard
from protorefine.logging.model_view import MAX_PROTOTYPES_SHOWN, MAX_STATES_SHOWN, ModelView

if TYPE_CHECKING:
    from protorefine.learner.fit import Fit
    from protorefine.learner.learner import Learner
    from protorefine.learner.report import FitReport


class Wanted(NamedTuple):
    """What the log has an output for."""

    scores: bool
    view: bool
    labels: Sequence[str]


class Refitted(NamedTuple):
    report: "FitReport | None"  # None if the numbers failed
    scores: Mapping[str, float | None]  # of the fit before, on the samples that came after it
    view: ModelView | None


def refit(learner: "Learner", wanted: Wanted, guard: Guard) -> Refitted:
    from protorefine.agents.diagnosis.forecasts import held_out_scores  # imports Numba

    scores: Mapping[str, float | None] = {}
    with fitting_threads():
        if wanted.scores and (old := learner.controller):
            unseen = learner.memory.widened(learner.buffer).since(learner.state.fitted_at)
            with guard("the held-out scores"):
                scores = held_out_scores(old, unseen, learner.config.gamma) if unseen else {}
        report = learner.update()
    fit = learner.state.fit if report and wanted.view else None
    return Refitted(report, scores, _view(learner, fit, wanted.labels) if fit else None)


def _view(learner: "Learner", fit: "Fit", labels: Sequence[str]) -> ModelView:
    """The acting features and values, at the last layer's prototypes and at some samples."""
    linear, seen = fit.policy, fit.memory.widened(learner.buffer).samples.observations
    prototypes = (linear.prototypes or [seen[:0]])[-1]
    seen = np.unique(seen[:: 1 + len(seen) // MAX_STATES_SHOWN], axis=0)
    shown = np.linspace(
        0, len(prototypes) - 1, min(len(prototypes), MAX_PROTOTYPES_SHOWN), dtype=int
    )
    observations = np.vstack([prototypes[shown], seen])
    features, actions = linear.features(observations), linear.act(observations, None)
    modes = linear.actions.choices
    return ModelView(
        fit.memory.own(observations),
        features @ fit.value_weights,
        actions[:, : modes[0]].argmax(axis=1) if modes else actions[:, 0],
        features[:, shown - len(prototypes)],
        np.arange(len(shown)),
        fit.relevance,
        labels,
    )
