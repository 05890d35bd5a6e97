"""Whether the samples show that a plan does better than the baseline.

A plan exploits the sampling noise of the model that it was made in, so that model flatters it.
Before it first leads, it must also win in models of halves of the samples, whose disagreement
gives the gain's standard error. Afterwards it leads for as long as it wins in the whole model.
"""

from dataclasses import replace

import numpy as np

from protorefine.control.evaluation import Act
from protorefine.data.samples import Layout, Samples
from protorefine.learner.band import Band
from protorefine.learner.fit import Fit
from protorefine.learner.fitting import fit_model
from protorefine.learner.gain import Episodes
from protorefine.models.counts.model import CountModel
from protorefine.models.world_model import Model

_FEWEST_SAMPLES = 60  # With fewer, a half is too small for a model.
_BLOCKS = 20  # The samples are halved by this many stretches, since neighbouring steps are alike.


def shows_gain(
    fit: Fit, band: Band, layout: Layout, samples: Samples, rng: np.random.Generator
) -> bool:
    """The layout and the samples are those that the fit read, with their windows."""
    if len(samples) < _FEWEST_SAMPLES:
        return False
    episodes, config = Episodes.of(samples, fit.config.gamma, rng), fit.config
    bands, masked = [replace(band, follows=each) for each in (False, True)], samples.masks.size

    def returns(judge: Model) -> np.ndarray:
        """(2, n) the plan's and the baseline's, from the same states and random numbers."""
        seed = int(rng.integers(2**63))
        # Counts are asked at all their states at once, and would punish a masked action as unknown.
        allowed = judge.allowed if masked and isinstance(judge, CountModel) else None
        acts = [_greedy(fit, each, allowed) for each in bands]
        return np.array([episodes.imagined(judge, fit, act, seed) for act in acts])

    planned, followed = returns(fit.model)
    whole, least = planned - followed, config.safety.least_gain * followed.std()
    if not band.follows or whole.mean() <= least:
        return bool(whole.mean() > 0 and not band.follows)
    # Networks that went on from the fit's own would remember the samples that are left out.
    start, splits = (None, 1) if fit.kind == "network" else (fit, 2)
    blocks = np.arange(len(samples)) * _BLOCKS // len(samples)
    sides = [rng.permutation(_BLOCKS)[blocks] % 2 for _ in range(splits)]
    halves = []
    for part in (samples[side == half] for side in sides for half in (0, 1)):
        judge = fit_model(fit.kind, layout, part, start, None, config, rng)
        gain = np.subtract(*returns(judge)).mean()
        if not gain > 0:
            return False
        halves.append(min(gain, whole.mean()))  # A half that promises more raises no doubt.
    # A half errs from the whole about as much as the whole errs from the truth.
    error = np.sqrt(np.mean((halves - whole.mean()) ** 2) + whole.var() / len(whole))
    return bool(np.mean(halves) > config.safety.standard_errors * error)


def _greedy(fit: Fit, band: Band, allowed: np.ndarray | None) -> Act:
    def act(rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        masks = allowed if masks is None else masks
        if band.follows and masks is None:
            return band.idle(rows)
        return band.limited(rows, fit.policy.act(rows, masks), masks)

    return act
