"""A model for a saved policy whose file holds none that this release can use."""

import numpy as np

from protorefine.config import Config
from protorefine.control.plan import Plan
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.changes import Regimes, current_samples
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model
from protorefine.learner.memory import Memory
from protorefine.learner.threads import fitting_threads
from protorefine.learner.training_data import config_for, prepared
from protorefine.models.goals.model import GoalModel
from protorefine.models.goals.reward import FittedGoal
from protorefine.models.world_model import Model


def reestimate_model(
    kind: str,
    plan: Plan,
    goal: FittedGoal | None,
    buffer: ReplayBuffer,
    memory: Memory,
    regimes: Regimes,
    config: Config,
) -> Model:
    """From the samples that the plan was made from.

    It has a generator of its own, so that a run does not depend on when the model is first needed.
    """
    rng, task, fit = np.random.default_rng(0), goal and goal.task, None
    config = config_for(buffer, config)
    with fitting_threads():
        buffer = memory.widened(prepared(buffer, task))
        samples = current_samples(buffer, regimes, kind, config, rng)
        for _ in range(max(config.schedule(kind).repeats, 1)):
            model = fit_model(kind, buffer.layout, samples, fit, task, config, rng)
            if goal and isinstance(model, GoalModel):  # The saved fit of the reward is the better.
                model = GoalModel.of(model.world, goal, model.examples, config)
            fit = Fit(kind, plan, model, goal, config)
    return model
