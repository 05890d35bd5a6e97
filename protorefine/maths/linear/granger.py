"""Linear tests of whether some series help to predict others (Granger 1969).

Every array has a row for each step and a column for each series.
"""

import numpy as np

_ROUNDING = 1e-3  # A residual below this share of its series' deviation is rounding.


def lagged(series: np.ndarray, previous: np.ndarray, lag: int) -> np.ndarray:
    """The series `lag` steps earlier, or 0. `previous` has the row before each row, or -1."""
    rows, previous = np.arange(len(series)), np.append(previous, -1)
    for _ in range(lag):
        rows = previous[rows]
    return series[rows] * (rows >= 0)[:, None]


def strongest_lag(series: np.ndarray, least: int) -> int:
    """The lag, from `least` to half the length, at which the changes are the most correlated."""
    changes = np.diff(series, axis=0)
    power = (np.abs(np.fft.rfft(changes, 2 * len(series), axis=0)) ** 2).sum(axis=1)
    return least + int(np.abs(np.fft.irfft(power)[least : len(series) // 2 + least]).argmax())


def unexplained(targets: np.ndarray, *regressors: np.ndarray) -> float:
    """The share of the targets' variance that least squares leaves: 1 less the adjusted R²."""
    residuals, rank = _residuals(targets, np.hstack(regressors))
    total = targets.var(axis=0, ddof=1).sum()
    return float((residuals**2).sum() / max(len(targets) - rank, 1) / total) if total else 0.0


def partial_regression(
    targets: np.ndarray, causes: np.ndarray, *controls: np.ndarray
) -> tuple[np.ndarray, float]:
    """The causes' coefficients once the controls are regressed out, and a z-score for them all.

    The score is that of the Lagrange multiplier test for the best target, and is about 1 if no
    cause matters. It allows for noise of changing size (White 1980), so a few jumps prove nothing.
    """
    both = np.hstack([causes, targets])
    residuals = _residuals(both, np.hstack([both[:, :0], *controls]))[0]
    residuals *= residuals.std(axis=0) > _ROUNDING * both.std(axis=0)
    causes, targets = np.split(residuals, [causes.shape[1]], axis=1)
    coefficients, _, rank, _ = np.linalg.lstsq(causes, targets, rcond=1e-6)
    # The statistic is the explained sum of squares of 1 on the products (Wooldridge 1990).
    ones, products = np.ones(len(causes)), (causes * target[:, None] for target in targets.T)
    statistic = max(ones @ each @ np.linalg.lstsq(each, ones, rcond=1e-6)[0] for each in products)
    by_chance = np.sqrt(max(rank, 1)) - 1 + np.sqrt(2 * np.log(targets.shape[1]))
    return coefficients, float(np.sqrt(abs(statistic)) - by_chance)


def _residuals(targets: np.ndarray, regressors: np.ndarray) -> tuple[np.ndarray, int]:
    regressors = np.column_stack([np.ones(len(targets)), regressors])
    weights, _, rank, _ = np.linalg.lstsq(regressors, targets, rcond=1e-8)
    return targets - regressors @ weights, int(rank)
