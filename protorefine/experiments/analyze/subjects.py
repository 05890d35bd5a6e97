"""The three things that can be analysed: an environment's table, a model file, a saved agent."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from protorefine.agents.prototype_lspi import PrototypeLSPI
from protorefine.envs.finite import FiniteMDPEnv
from protorefine.experiments.environments import EnvRecipe
from protorefine.logging.model_view import ModelView
from protorefine.maths.arguments import checked_gamma
from protorefine.maths.mdp.finite_mdp import FiniteMDP

ENV_GAMMA = 0.99


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    mdp: FiniteMDP
    cells: np.ndarray | None = None  # a map of the states: each cell's state, or -1
    agent: ModelView | None = None  # the agent's values and features, for an estimated model


def env_subject(recipe: EnvRecipe, gamma: float | None) -> Subject:
    if recipe.wrappers:
        raise ValueError("The table is the unwrapped environment's; leave out --env-wrapper.")
    with closing(recipe.make()) as env:
        mdp = FiniteMDP.from_env(env, ENV_GAMMA if gamma is None else gamma)
        options = [f"{name}={value!r:.40}" for name, value in recipe.kwargs.items()]
        return Subject(", ".join([recipe.id, *options]), mdp, _cells(env.unwrapped))


def file_subject(path: Path, gamma: float | None) -> Subject:
    mdp = FiniteMDP.load(path)
    mdp.gamma = mdp.gamma if gamma is None else checked_gamma(gamma)
    return Subject(path.name, mdp)


def agent_subject(path: Path, gamma: float | None) -> Subject:
    agent = PrototypeLSPI.load(path, tensorboard_log=None)
    model = agent.fitted_model
    if model is None:
        raise ValueError(f"The agent in {path} has no model yet; let it learn or fit first.")
    if gamma not in (None, model.mdp.gamma):
        raise ValueError(
            f"The agent's model was estimated for gamma={model.mdp.gamma}; leave out --gamma, or "
            "call the agent's replan(gamma=...) and save it."
        )
    real = model.prototypes < len(model.observations)  # the absorbing state is not drawn
    view = ModelView(
        observations=model.observations,
        values=model.values[:-1],
        policy=model.policy[:-1],
        features=model.features[:-1, real],
        prototypes=model.prototypes[real],
        relevance=agent.relevance,
    )
    return Subject(f"the model estimated by {path.name}", model.mdp, agent=view)


def _cells(env: Any) -> np.ndarray | None:
    """The grid of an environment that declares one, as toy-text grids do."""
    if isinstance(env, FiniteMDPEnv):
        return env._cells
    match getattr(env, "shape", (getattr(env, "nrow", None), getattr(env, "ncol", None))):
        case (int(rows), int(columns)) if rows * columns == len(env.P):
            return np.arange(rows * columns).reshape(rows, columns)
    return None
