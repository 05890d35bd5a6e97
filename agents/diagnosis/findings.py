"""All the checks together. They change nothing, the agent's random generator included."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from protorefine.agents.diagnosis.forecasts import broken_promise
from protorefine.agents.diagnosis.hidden_state import hidden_state
from protorefine.agents.diagnosis.rewards import constant_reward, ending_pays
from protorefine.learner.threads import fitting_threads
from protorefine.models.goals.relabelling import arrivals
from protorefine.models.outliers import find_outlier

if TYPE_CHECKING:
    from protorefine.learner.learner import Learner


def findings(
    learner: "Learner", labels: Sequence[str], successes: Sequence[bool | None]
) -> list[str]:
    samples, policy, gamma = learner.buffer.samples, learner.controller, learner.config.gamma
    before, after = samples.observations, samples.next_observations
    outlier = find_outlier(learner.layout, labels, before, after, after)
    counted = policy.kind == "counts" if policy else learner.layout.discrete
    fit = learner.state.fit  # A policy of format 1 has no fit, and so no model.
    if goals := fit and fit.goal:
        ended = samples.terminated | samples.truncated
        told = [success for success in successes if success is not None]
        successes = told or arrivals(samples)[ended].tolist()
    wide = learner.memory.widened(learner.buffer).samples  # as the policy reads them
    with fitting_threads():
        found = [
            outlier and outlier.sentence(f"index {outlier.row} of the transitions"),
            *learner.state.regimes.messages,
            learner.goal_problem,
            None if goals else constant_reward(samples),  # other goals would have paid
            policy and ending_pays(wide, gamma, counted, successes, fit),
            hidden_state(learner, labels),
            policy and broken_promise(policy, wide, gamma),
        ]
    return [sentence for sentence in found if sentence]
