"""Which past steps to remember: those that lower the held-out error of a forecast.

The forecasts are ARX regressions (Ljung 1999) over several steps, since the error of one step is
mostly measurement noise, in which a dead time hardly shows. Any model that is too simple has errors
that the past explains. So the past must also beat a model that is nonlinear in the present.
"""

from typing import NamedTuple

import numpy as np

from protorefine.config import Windows
from protorefine.learner.buffer import ReplayBuffer
from protorefine.learner.memory import Signals
from protorefine.maths.linear.validation import BlockedRegression, kernel_residuals

_ROUNDING = 1e-5  # A change that varies by less than this share of its series is a clock's.
_MAX_ROWS, _MAX_LAGGED, _CENTRES = 1000, 256, 200  # These bound the cost of a choice.


def asked_depths(
    buffer: ReplayBuffer, in_use: np.ndarray, length: int, config: Windows
) -> np.ndarray:
    """(S,) that many steps of each signal, or none if no sample follows another.

    An observed value is left out if its last change follows from the present and the last action,
    as a place's does beside its speed. Such a past says nothing new, and is costly to learn around.
    """
    if not length or not (buffer.previous_rows() >= 0).any():
        return in_use[:0]
    signals, samples = Signals.of(buffer.layout), buffer.samples[~buffer.samples.terminated]
    depths, count = np.full(len(signals.columns), length), signals.observed
    if buffer.layout.discrete or len(samples) < config.rows_per_regressor * len(depths):
        return depths
    samples = samples[:: 1 + len(samples) // _MAX_ROWS]
    steps, reached = signals.of_steps(samples), signals.read(samples.next_observations, count)
    errors = kernel_residuals(reached, steps[:, count:], steps[:, :count], _CENTRES).var(axis=0)
    limits = np.where(in_use[:count] > 0 if in_use.any() else False, *config.implied)
    depths[:count] *= errors > limits * steps[:, :count].var(axis=0)
    return depths


def helpful_depths(buffer: ReplayBuffer, in_use: np.ndarray, config: Windows) -> np.ndarray:
    """(S,) the steps to keep of each signal. Those in use stay unless others are clearly better."""
    signals = Signals.of(buffer.layout)
    if (forecasts := _Forecasts.of(buffer, signals, config)) is None:
        return in_use
    # From here on, the flags of one label share a depth.
    none, longest = np.zeros(signals.columns[-1] + 1, int), int(forecasts.lags.max())
    acted, current = np.arange(len(none)) >= len(buffer.layout.low), none.copy()
    current[signals.columns[: len(in_use)]] = in_use
    lengths = sorted({min(2**power, longest) for power in range(longest.bit_length() + 1)})
    tried = [k * part for part in (acted, ~acted, 1 + none) for k in lengths]
    if not np.isfinite(without := forecasts.log_errors(none)).all():
        return in_use
    gains = np.array([without - forecasts.log_errors(depths) for depths in tried])
    needed = np.log(config.gain * (1 + config.few_rows / forecasts.rows))
    # Any smooth motion's last change predicts its next, so a gain in one step proves less.
    long, short = gains.max(axis=0) > needed
    if not long.any() and gains.mean(axis=1).max() <= needed + np.log(config.mean_gain):
        kept = (without - forecasts.log_errors(current))[0].max()
        return in_use if np.isinf(kept) or kept > np.log(config.gain_to_keep) else in_use[:0]
    hidden = np.array([long, short & ~long])

    def cost(depths: np.ndarray) -> float:
        return forecasts.log_errors(depths)[hidden].sum() + config.value_cost * depths.sum()

    best = min(tried, key=cost)
    for column in [*range(len(none))] * 2:  # Coordinate descent, in two sweeps.
        others = np.arange(len(none)) != column
        best = min((np.where(others, best, k) for k in range(longest + 1)), key=cost)
    if current.any() and cost(current) < cost(best) + hidden.sum() * np.log(config.gain_to_change):
        return in_use
    return best[signals.columns]


class _Forecasts(NamedTuple):
    """Regressions on the present, on the actions to come, and on any of the past steps.

    The targets are the observation's change and the reward over the horizon and over one step, and
    then a nonlinear model's errors in the same. The better of each pair counts.
    """

    regression: BlockedRegression
    columns: np.ndarray  # (p,) the observed value or the action axis of each regressor
    lags: np.ndarray  # (p,) from 1, or 0 for a regressor that is always used
    rows: int
    config: Windows

    @classmethod
    def of(cls, buffer: ReplayBuffer, signals: Signals, config: Windows) -> "_Forecasts | None":
        """None if too few steps follow one another, or if nothing varies."""
        samples, count = buffer.samples, signals.observed
        longest = min(config.longest, _MAX_LAGGED // len(signals.columns))
        past, future = _paths(buffer, longest, config.horizon)
        if not past.size:
            return None
        rows, places = np.unique(future, return_inverse=True)
        some, places = samples[rows], places.reshape(future.shape)
        present = signals.read(np.hstack([some.observations, some.actions]))
        outcomes = np.column_stack([signals.of_steps(some)[:, :count], some.rewards])
        sizes = np.abs(np.column_stack([present[:, :count], some.rewards])).mean(axis=0)
        outcomes = outcomes[:, outcomes[places].sum(axis=1).std(axis=0) > _ROUNDING * sizes]
        always = np.hstack([present[places[:, 0]], *present[places[:, 1:].T, count:]])
        if not outcomes.size or always.shape[1] * config.rows_per_regressor >= len(places):
            return None
        residuals = kernel_residuals(present[:, :count], present[:, count:], outcomes, _CENTRES)
        changes, errors = (
            np.hstack([each[places].sum(axis=1), each[places[:, 0]]])
            for each in (outcomes, residuals)
        )
        regression = BlockedRegression.of(
            np.hstack([always, *(signals.of_steps(samples[earlier]) for earlier in past.T)]),
            np.hstack([changes, errors])
            / np.tile(np.where(np.ptp(changes, 0), changes.std(axis=0), np.inf), 2),
        )
        zeros, lags = np.zeros(always.shape[1], int), 1 + np.arange(past.shape[1])
        columns = np.append(zeros, np.tile(signals.columns, len(lags)))
        lags = np.append(zeros, lags.repeat(len(signals.columns)))
        return cls(regression, columns, lags, len(places), config)

    def log_errors(self, depths: np.ndarray) -> np.ndarray:
        """(2, m) over the horizon and one step, as shares of the variance; inf on too few rows."""
        used = np.flatnonzero(self.lags <= depths[self.columns])
        if len(used) * self.config.rows_per_regressor > self.rows:
            return np.full((2, len(self.regression.squares) // 4), np.inf)
        errors = self.regression.errors(used).reshape(2, 2, -1).min(axis=0)
        return np.log(errors.clip(0, 1) + self.config.error_floor)


def _paths(buffer: ReplayBuffer, longest: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """For some samples, the rows of the steps before each, and those of the steps from it on.

    The past is cut to the length that half of them have. A terminal step may follow another law, so
    none is used.
    """
    previous, rows = (
        np.append(buffer.previous_rows(), -1),
        [np.flatnonzero(~buffer.samples.terminated)],
    )
    for _ in range(horizon + longest - 1):
        rows.append(previous[rows[-1]])
    paths = np.column_stack(rows)
    counts = (paths[:, horizon - 1 :] >= 0).sum(axis=0)
    paths = paths[:, : horizon + int((2 * counts[1:] >= max(counts[0], 1)).sum())]
    paths = paths[paths[:, -1] >= 0]
    paths = paths[np.linspace(0, len(paths) - 1, min(len(paths), _MAX_ROWS), dtype=int)]
    return paths[:, horizon:], paths[:, horizon - 1 :: -1]
