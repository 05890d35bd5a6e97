"""The agent's methods that tell what it has learned."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from protorefine.agents import inspection
from protorefine.agents.inspection import Explanation
from protorefine.agents.linear_policy import LinearPolicy
from protorefine.agents.options import exploration_factor
from protorefine.agents.spaces.actions import ActionCodec
from protorefine.agents.spaces.codec import AgentCodec
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.agents.spaces.policies import ObservationFunction, flat_policy
from protorefine.data.samples import Layout, Samples
from protorefine.data.transitions import Transitions
from protorefine.learner.threads import fitting_threads
from protorefine.logging import pictures
from protorefine.logging.training_log import Episode
from protorefine.models.actions import MAX_GRID_AXES, has_full_grid
from protorefine.settings import Settings

if TYPE_CHECKING:
    from protorefine.learner.fit import FittedModel
    from protorefine.learner.learner import Learner
    from protorefine.learner.report import FitReport


class Inspectable:
    """The part of `PrototypeLSPI` that never touches an environment."""

    _codec: AgentCodec
    _learner: "Learner"
    _episodes: deque[Episode]

    def linear_policy(self) -> LinearPolicy:
        """The features, prototypes and weights that act, as a policy that needs no model."""
        if self._learner.controller is None:
            raise ValueError(
                "There is no policy yet: linear_policy needs a fit. Call learn or fit."
            )
        if (fit := self._learner.state.fit) is None:
            raise ValueError(
                "This agent was saved before linear policies existed. Call replan() to fit one."
            )
        return LinearPolicy(fit, self._codec, self._learner.band)

    def q_values(self, observation: Any, actions: Any = None) -> np.ndarray:
        """(actions,) or (batch, actions) discounted returns of the actions in `action_grid`.

        The linear policy acts after the first step. An action that the samples say nothing about
        has -inf. With `actions`, one for each observation, the result has one value for each.
        """
        if actions is None:
            if not has_full_grid(self._layout):
                raise ValueError(
                    f"With more than {MAX_GRID_AXES} action axes, or as many modes, say which "
                    "actions to value: q_values(observation, actions=actions)."
                )
            return ObservationFunction(self._codec, partial(inspection.q_values, self._learner))(
                observation
            )
        rows, batched = self._codec.encode(observation)
        flat = self._acting.encode(actions if batched else [actions])
        if len(flat) != len(rows):
            raise ValueError(
                f"Got {len(flat)} actions for {len(rows)} observations; give one each."
            )
        values = inspection.q_values(self._learner, rows, self._codec.as_outputs(rows, flat))[:, 0]
        return values if batched else values[0]

    def features(self, observation: Any) -> np.ndarray:
        """The features that act, (K,) or (batch, K). They change at each refit."""
        return self.feature_map()(observation)

    def feature_map(self) -> Callable[[Any], np.ndarray]:
        """A copy of `features` that later learning leaves as it is."""
        features = partial(inspection.features, self._learner.controller, self._learner.memory)
        return ObservationFunction(self._codec, features)

    def explain(self, observation: Any) -> Explanation:
        """One observation's action values, nearest prototypes and novelty."""
        rows, batched = self._codec.encode(observation)
        if batched:
            raise ValueError(f"explain takes one observation, not a batch of {len(rows)}.")
        return inspection.explain(self._learner, self._observing, rows[0])

    def diagnose(self) -> list[str]:
        """What looks wrong with the task or the fit, in plain sentences; empty if nothing does."""
        from protorefine.agents.diagnosis.findings import findings  # imports Numba

        successes = [success for _, _, success in self._episodes]
        return findings(self._learner, self._codec.labels, successes)

    def policy_value(self, policy: Any, observation: Any = None) -> Any:
        """Another policy's discounted return, estimated in the agent's model.

        Args:
            policy: An object with SB3's `predict`, or a function of one observation.
            observation: One or a batch; by default, those at which the samples' episodes start.

        Raises:
            ValueError: If the policy leaves the states and actions that the samples cover.
        """
        samples = self._samples("policy_value")
        stateless = flat_policy(policy, self._observing, self._acting)
        if observation is None and not samples.starts.any():
            raise ValueError("No episode starts among the samples; give the observations to value.")
        with fitting_threads():
            if self._learner.controller is None or self._learner.stale:
                self._learner.update()
            if self._learner.controller is None:
                raise ValueError("policy_value needs a fit, and none has succeeded.")
            memory, codec = self._learner.memory, self._codec

            def act(wide: np.ndarray) -> np.ndarray:
                if (memory.length or codec.band) and policy is self:
                    return self._learner.act(wide, None)
                if codec.band and policy is self.baseline:
                    return codec.band.idle(wide)
                if isinstance(policy, LinearPolicy) and policy._reads(memory, codec):
                    return policy._act(wide, None)
                return codec.as_outputs(wide, stateless(wide[:, : self._observing.size]))

            value = partial(inspection.policy_value, self._learner, codec.outputs, act)
            if observation is None:
                return value(samples.observations[samples.starts])
            return ObservationFunction(self._codec, value)(observation)

    def transitions(self) -> Transitions:
        """A copy of the samples that the agent holds, in the order taken."""
        return self._codec.transitions(self._samples("transitions"))

    def plot_relevance(self, names: Sequence[str] | None = None, ax: Any = None) -> Any:
        """A bar chart of `relevance`, as a Matplotlib figure."""
        labels = self._codec.labels
        if names is not None and len(names) == self._observing.size:
            names = [*names, *labels[len(names) :]]  # The baseline's action comes last.
        names = labels if names is None else names
        return pictures.plot_relevance(self.relevance, names, ax)

    @property
    def relevance(self) -> np.ndarray:
        """For each flat coordinate, the metric's length of one std along it; the largest is 1."""
        controller = self._learner.controller
        return np.array(controller.relevance) if controller else np.ones(len(self._layout.low))

    @property
    def action_grid(self) -> np.ndarray:
        """The actions of the columns of `q_values`, or their deviations from a baseline's."""
        controller = self._learner.controller
        return self._codec.outputs.decode(
            controller.action_grid if controller else self._learner.actions.grid
        )

    @property
    def model_kind(self) -> str | None:
        """The model in use: "counts", "kernel" or "network". None before the first fit."""
        return self._learner.controller.kind if self._learner.controller else None

    @property
    def memory_length(self) -> int:
        """The past steps that the policy reads. Before the first fit, the number asked for."""
        if self._learner.controller is None and isinstance(asked := self.settings.memory, int):
            return asked
        return self._learner.memory.length

    @property
    def baseline(self) -> Any:
        return self._codec.baseline and self._codec.baseline.controller

    @property
    def max_deviation(self) -> np.ndarray | float | None:
        """For a Box, the limit on each axis."""
        return copy(self._codec.most)

    @property
    def exploration(self) -> float:
        """The factor on all exploring. It can be set at any time."""
        return self._learner.caution.factor

    @exploration.setter
    def exploration(self, factor: float) -> None:
        self._learner.caution.factor = exploration_factor(factor)

    @property
    def follows_baseline(self) -> bool:
        """Whether the greedy action is still the baseline's, as the samples show no gain."""
        return bool(self._learner.band and self._learner.band.follows)

    @property
    def last_fit(self) -> "FitReport | None":
        """How the latest fit ended."""
        return self._learner.report

    @property
    def fitted_model(self) -> "FittedModel | None":
        """The estimated model as a finite MDP, and its solution. It is built when first asked."""
        return self._learner.controller.fitted_model if self._learner.controller else None

    @property
    def settings(self) -> Settings:
        return self._learner.config.settings

    @property
    def gamma(self) -> float:
        return self.settings.gamma

    @property
    def observation_space(self) -> Space:
        return self._observing.space

    @property
    def observation_names(self) -> list[str] | None:
        """The names given, or else those of the first log that had some."""
        return None if self._observing.names is None else list(self._observing.names)

    @property
    def action_space(self) -> Space:
        return self._acting.space

    @property
    def _observing(self) -> ObservationCodec:
        return self._codec.observing

    @property
    def _acting(self) -> ActionCodec:
        return self._codec.acting

    @property
    def _layout(self) -> Layout:
        return self._codec.layout

    def _samples(self, caller: str) -> Samples:
        if not len(samples := self._learner.buffer.samples):
            raise ValueError(f"{caller} needs samples: call learn or fit first.")
        return samples
