"""The agent's result, as users get it."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from protorefine.agents import inspection
from protorefine.agents.spaces.band import Band
from protorefine.agents.spaces.codec import AgentCodec
from protorefine.agents.spaces.policies import ObservationFunction, Predictor
from protorefine.files import PathLike

if TYPE_CHECKING:
    from protorefine.learner.fit import Fit
    from protorefine.learner.memory import Memory


class LinearPolicy:
    """A policy that is linear in prototype features. Later learning leaves it as it is."""

    def __init__(self, fit: "Fit", codec: AgentCodec, band: Band | None = None) -> None:
        self._linear, self._codec, self._band = fit.policy, codec, band
        self._observing, self._acting = codec.observing, codec.acting
        self._fit = fit  # Its model evaluates the policy when the values are first read.
        self._memory, self._predictor = fit.memory, Predictor(codec)

    @property
    def memory_length(self) -> int:
        """The past steps that `state` carries."""
        return self._memory.length

    def features(self, observation: Any) -> np.ndarray:
        """(K,) or (batch, K). The last ones are those of `prototypes`, layer by layer."""
        features = partial(inspection.features, self._fit, self._memory)
        return ObservationFunction(self._codec, features)(observation)

    @property
    def prototypes(self) -> list[Any]:
        """For each layer, its prototypes as a batch of observations."""
        own = self._memory.own
        return [self._codec.decode(own(layer).copy()) for layer in self._linear.prototypes]

    @property
    def value_weights(self) -> np.ndarray:
        """(K,): `features @ value_weights` estimates this policy's discounted return."""
        return self._fit.value_weights.copy()

    @property
    def action_weights(self) -> np.ndarray:
        """(K, n): `features @ action_weights` is the flat Box action before it is clipped to the
        range sampled, or else the value of each finite action: -3.4e38 if it is unknown.
        Beside a baseline, a Box's are those of the deviation, and 0 while it follows that."""
        weights = self._fit.action_weights.copy()
        if self._band and self._band.follows and self._acting.dimensions:
            weights[:] = 0
        return self._codec.outputs.own_units(weights, self._linear.constant)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """As the agent's `predict` with `lookahead=0`."""
        act = self._act
        return self._predictor(act, self._memory, observation, state, episode_start, action_masks)

    def _act(self, wide: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        outputs = self._linear.act(wide, masks)
        return self._band.limited(wide, outputs, masks) if self._band else outputs

    def _reads(self, memory: "Memory", codec: AgentCodec) -> bool:
        """Whether an agent's rows hold more than observations, and are those that this reads."""
        if not np.array_equal(self._memory.depths, memory.depths):
            return False
        return self._codec is codec if self._band or codec.band else bool(memory.length)

    def export(
        self, path: PathLike, *, action_masks: bool = False, precision: str = "auto"
    ) -> None:
        """Write a file that gives `predict`'s actions without this package.

        Args:
            path: Ends in ".onnx", in ".py" for a module that needs only NumPy, or in ".c" for C99
                with a header beside it. A failure leaves old files whole.
            action_masks: Give the ONNX model an input for masks. The other files take them
                in any case.
            precision: Of the ONNX model's arithmetic: "float32", "float64", or "auto" for
                float32 where that gives the same actions.
        """
        # Imported here, as it brings Numba and SciPy, which `import protorefine` leaves for later.
        from protorefine.agents.export.files import write_policy

        parts = self._linear, self._memory, self._observing, self._acting
        write_policy(path, *parts, action_masks, self._band, precision)
