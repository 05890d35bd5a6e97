"""Limits on exploring: the user's factor, a share of the steps, and a width that has to be earned.

The width is the most by which a continuous action may differ from the greedy one, or the largest
share of finite actions that do. After a log it starts at the log's own noise. It grows while the
model foresees what the new steps bring, and shrinks at a termination that was not foreseen.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from protorefine.config import Config
from protorefine.control.imitation import imitate
from protorefine.data.samples import Layout, Samples
from protorefine.learner.band import Band
from protorefine.learner.exploration import EPSILON, random_actions
from protorefine.learner.fit import Fit
from protorefine.learner.report import held_out_errors
from protorefine.models.actions import Actions
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import WorldModel

_FEWEST_SAMPLES = 30  # With fewer, a log's rule cannot be told from its noise.
_USUAL_ROWS = 500
_CHECKED_TOGETHER = 25  # steps, which is fewer than lie between any two fits


class Errors(NamedTuple):
    """A model's errors on some samples."""

    states: float  # as in `FitReport.model_error`
    terminations: float  # the share of the steps that terminated where it expected them to go on

    @classmethod
    def of(cls, fit: Fit, samples: Samples) -> Self:
        ended = samples[samples.terminated]
        unforeseen = (fit.model.predict(ended).continuation > 0.5).sum() if len(ended) else 0
        return cls(held_out_errors(fit, samples)[0] or 0.0, float(unforeseen / len(samples)))

    @classmethod
    def usual(cls, fit: Fit, samples: Samples) -> Self:
        return cls.of(fit, samples[:: 1 + len(samples) // _USUAL_ROWS])


@dataclass
class Budget:
    """Keeps the steps that depart from some action within a share of all, at every step."""

    _credit: float = 0.0

    def allows(self, departing: np.ndarray, share: float) -> np.ndarray:
        """(n,) True for those of the departing steps that it can pay for."""
        allowed = np.zeros(len(departing), bool)
        for copy, departs in enumerate(departing.tolist()):
            # Little is saved up, or a long quiet time would be followed by a burst.
            self._credit = min(self._credit + share, 3.0)
            allowed[copy] = departs and self._credit >= 1
            self._credit -= allowed[copy]
        return allowed


class Caution:
    """Attributes:
    factor: The user's, on all departures from the greedy action.
    share: Of the finite actions, the most that may differ from the baseline's.
    width: (k,) or, for finite actions, (1,). It is infinite once it has reached 1, and None until
        the next exploring step measures it.
    """

    def __init__(self, factor: float = 1.0, share: float | None = None) -> None:
        self.factor, self.share = factor, share
        self.width: np.ndarray | None = None
        self._from_greedy, self._from_baseline = Budget(), Budget()
        self._unchecked: list[Samples] = []
        self._patience = 1  # Each time that the width has shrunk, it grows half as fast.

    @property
    def narrow(self) -> bool:
        return self.width is not None and bool(np.isfinite(self.width).any())

    def restrained(
        self,
        tried: np.ndarray,
        greedy: np.ndarray,
        actions: Actions,
        masks: np.ndarray | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The explorer's actions, drawn toward the greedy ones."""
        width = np.inf if self.width is None else self.width
        if actions.continuous:
            moves = np.minimum(np.maximum(tried - greedy, -width), width)
            return np.clip(greedy + self.factor * moves, -1, 1)
        draws = rng.random((len(tried), 1))
        if self.factor > 1:
            drawn = random_actions(actions, len(tried), masks, rng)
            tried = np.where(draws < EPSILON * (self.factor - 1), drawn, tried)
        departing = ((tried != greedy) & (draws < self.factor))[:, 0]
        if self.narrow:
            departing = self._from_greedy.allows(departing, self.factor * float(np.min(width)))
        return np.where(departing[:, None], tried, greedy)

    def in_band(
        self,
        band: Band,
        rows: np.ndarray,
        tried: np.ndarray,
        masks: np.ndarray | None,
        resetting: np.ndarray | None,
    ) -> np.ndarray:
        """A copy that is only `resetting` takes no step, so it earns no departure."""
        if self.share is None:
            return band.reachable(rows, tried)
        followed = band.followed(rows, tried, masks)
        allowed, steps = np.zeros(len(rows), bool), slice(None) if resetting is None else ~resetting
        allowed[steps] = self._from_baseline.allows((tried != followed)[steps, 0], self.share)
        return np.where(allowed[:, None], tried, followed)

    def add(self, samples: Samples, fit: Fit, usual: Errors) -> None:
        """Judge the fit by steps that it has not seen. `usual` are its errors on its own."""
        assert self.width is not None
        config, width = fit.config.safety, self.width
        self._unchecked.append(samples)
        if sum(map(len, self._unchecked)) < _CHECKED_TOGETHER and not samples.terminated.any():
            return
        parts, self._unchecked = self._unchecked, []
        found = Errors.of(fit, latest := _joined(parts))
        if found.terminations > 0 and usual.terminations * config.steps < 1:
            self.width, self._patience = width / config.growth**2, 2 * self._patience
        elif found.states <= max(config.error_ratio * usual.states, config.small_error):
            width = np.maximum(width, config.least_width / config.growth)
            width = width * config.growth ** (len(latest) / config.steps / self._patience)
            self.width = np.where(width < 1, width, np.inf)

    def forget_steps(self) -> None:
        """A new fit has seen the steps that were waiting, and may read other windows."""
        self._unchecked = []


def logged_width(fit: Fit | None, layout: Layout, logged: Samples, config: Config) -> np.ndarray:
    """How far a log's actions stray from its own rule. It is infinite if they are random."""
    model = fit.model if fit and len(logged) >= _FEWEST_SAMPLES else None
    at_random = np.sqrt(1 / 3) if layout.action_dims else 1 - 1 / layout.n_actions
    if isinstance(model, WorldModel):
        noise = imitate(model, logged, config, np.random.default_rng(0)).noise
        width = np.sqrt((noise**2 if layout.action_dims else noise != 0).mean(axis=0))
        width = width if layout.action_dims else width**2
    elif isinstance(model, CountModel) and not layout.action_dims:
        # Two visits to a state differ in their action about twice as often as one visit strays.
        totals = model.visits.sum(axis=1)
        differing = (totals**2 - (model.visits**2).sum(axis=1)) / np.maximum(totals, 1)
        expected = (totals - 1).clip(0) @ (1 - 1 / model.allowed.sum(axis=1).clip(1))
        ratio = min(differing.sum() / expected, 1.0) if expected else 1.0
        random = ratio >= config.offline.random_above
        width = np.array([np.inf if random else at_random * (1 - np.sqrt(1 - ratio))])
    else:
        width = logged.actions.std(axis=0) if layout.action_dims else np.array([np.inf])
    return np.where(width < config.offline.random_above * at_random, width, np.inf)


def _joined(parts: list[Samples]) -> Samples:
    """Without their masks, which may differ in width and which no prediction reads."""
    names = [field.name for field in fields(Samples)][:-2]
    columns = [np.concatenate([getattr(part, name) for part in parts]) for name in names]
    unmasked = np.zeros((len(columns[0]), 0), bool)
    return Samples(*columns, unmasked, unmasked)  # type: ignore[call-arg]
