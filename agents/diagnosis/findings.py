"""All the checks together. They draw no random number and change nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from protorefine.agents.diagnosis.forecasts import broken_promise
from protorefine.agents.diagnosis.hidden_state import hidden_state
from protorefine.agents.diagnosis.rewards import constant_reward, ending_pays
from protorefine.agents.diagnosis.wild import find_wild
from protorefine.agents.goals.method import goals_of
from protorefine.control.threads import fitting_threads
from protorefine.models.goals.task import arrivals

if TYPE_CHECKING:
    from protorefine.agents.learner import Learner


def findings(
    learner: "Learner", labels: Sequence[str], successes: Sequence[bool | None]
) -> list[str]:
    samples, policy, gamma = learner.samples, learner.policy, learner.settings.gamma
    before, after = samples.observations, samples.next_observations
    wild = find_wild(learner.layout, labels, before, after, after)
    counted = policy.kind == "counts" if policy else learner.layout.discrete
    model = getattr(policy, "model", None)  # a policy of the first saved format has none
    if goals := goals_of(policy):
        ended = samples.terminated | samples.truncated
        told = [success for success in successes if success is not None]
        successes = told or arrivals(samples)[ended].tolist()
    with fitting_threads():
        found = [
            wild and wild.sentence(f"index {wild.row} of the transitions"),
            *learner.changes,
            learner.goal_reward.problem,
            None if goals else constant_reward(samples),  # other goals would have paid
            ending_pays(samples, gamma, counted, successes),
            model and hidden_state(model, samples, labels),
            policy and broken_promise(policy, samples, gamma),
        ]
    return [sentence for sentence in found if sentence]
