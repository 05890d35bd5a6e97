"""The policy's numbers rearranged for float32, and what float32 then still gets wrong.

Three things would cost digits. A mean with a large offset is rounded, so its remainder moves into
the constant feature's weights. Expanded squares cancel, so files take differences from each
prototype. Large opposing weights cannot be helped, so their effect is measured.
"""

import warnings

import numpy as np

from protorefine.agents.export.blueprint import Amounts, Blueprint
from protorefine.agents.export.scorers import Layers, Table
from protorefine.control.policy import Features, FourierLayer, PrototypeLayer
from protorefine.models.normaliser import Normaliser

LARGEST = float(np.finfo(np.float32).max)
TIE = 2e-6  # Sums of squares that differ by less than this share are equal but for rounding.
TOLERANCE = 1e-4  # Of the range of a continuous action.
MISMATCHES = 1e-3  # The share of states at which a near tie between finite actions may turn.
_WHOLE = 2**24  # Past it, a float32 skips whole numbers.
_RANGE = 1e-30, 1e30
_COARSE, _USELESS = 1e-3, 0.1  # A float32's step, in standard deviations of a reading.
_PROBES = 2000


def rearranged(scorer: Layers) -> Layers:
    """The same choices, from a mean that is a float32 and from places with no spare axes."""
    normaliser, (metric, layers), weights = scorer.normaliser, scorer.basis, scorer.weights
    mean = normaliser.mean.astype(np.float32).astype(float)
    shift = (mean - normaliser.mean) / normaliser.scale
    limits = {"floor": normaliser.floor - shift, "ceiling": normaliser.ceiling - shift}

    def shifted(matrix: np.ndarray) -> np.ndarray:
        constant = matrix[0] + shift @ metric @ matrix[1 : 1 + metric.shape[1]]
        return np.vstack([constant, matrix[1:]])

    if scorer.limits is None:
        # Only their order counts, and in the rewards' units they might not fit a float32.
        weights = weights / (np.abs(weights).max() or 1.0)
    layers = tuple(_narrowed(each._replace(projection=shifted(each.projection))) for each in layers)
    moved = normaliser._replace(mean=mean, **limits)
    return Layers(moved, Features(metric, layers), shifted(weights), scorer.limits)


def centres(layer: PrototypeLayer) -> np.ndarray:
    """(P, m) the place of each prototype."""
    return layer.lifted[:-1].T / -2


def raw_limits(normaliser: Normaliser) -> np.ndarray:
    """(2, D) where readings saturate, in their own units, in which equal gaps stay equal."""
    limits = normaliser.mean + normaliser.scale * np.array([normaliser.floor, normaliser.ceiling])
    return limits.clip(-LARGEST, LARGEST)


def inward(amounts: Amounts) -> Amounts:
    """With limits that are float32s inside the real ones, and at least a float32's rounding."""
    low, high = amounts.low.astype(np.float32), amounts.high.astype(np.float32)
    low = np.where(low < amounts.low, np.nextafter(low, np.float32(np.inf)), low)
    high = np.where(high > amounts.high, np.nextafter(high, np.float32(-np.inf)), high)
    rounding = np.where(amounts.whole, 0, np.maximum(amounts.rounding, np.finfo(np.float32).eps))
    return amounts._replace(low=low.astype(float), high=high.astype(float), rounding=rounding)


def require(plan: Blueprint, file: str, otherwise: str) -> None:
    """Refuse a policy that float32 cannot hold, and warn of one that it holds less well."""
    if reason := obstacle(plan):
        raise ValueError(
            f"{file} would be float32, but {reason}. Shift or scale those values before the agent "
            f"gets them, or {otherwise}."
        )
    for loss in filter(None, (coarse_reading(plan), disagreement(plan))):
        warnings.warn(f"{file} is float32, so it differs from the policy: {loss}.", stacklevel=5)


def obstacle(plan: Blueprint) -> str | None:
    """Why float32 cannot hold this policy at all."""
    parts, labels = plan.acting.parts, plan.observing.labels
    beyond = parts.whole & (np.maximum(-parts.low, parts.high) > _WHOLE)
    if beyond.any():
        return f"{parts.labels[beyond.argmax()]!r} has whole values beyond ±{_WHOLE:,}"
    if not plan.acting.count:
        amounts = inward(plan.amounts)
        if (empty := amounts.low > amounts.high).any():
            return f"no float32 is a value of {parts.labels[amounts.columns[empty.argmax()]]!r}"
    limits = np.abs(plan.observed_limits)
    beyond = (np.isfinite(limits) & (limits > _WHOLE)).any(axis=0)
    if isinstance(scorer := plan.scorer, Table):
        beyond |= (np.maximum(-scorer.low, scorer.high) > _WHOLE)[: len(labels)]
    if beyond.any():
        return f"{labels[beyond.argmax()]!r} has whole values beyond ±{_WHOLE:,}"
    if not isinstance(scorer, Table):
        scale, mean = scorer.normaliser.scale, np.abs(scorer.normaliser.mean)
        if ((scale < _RANGE[0]) | (np.maximum(scale, mean) > _RANGE[1])).any():
            return f"some observed values are not of a size from {_RANGE[0]:g} to {_RANGE[1]:g}"
    return coarse_reading(plan, _USELESS)


def coarse_reading(plan: Blueprint, limit: float = _COARSE) -> str | None:
    """Names an observed value that loses a real part of its variation on becoming a float32."""
    if isinstance(plan.scorer, Table):
        return None
    normaliser = plan.scorer.normaliser
    for column, mean, scale in zip(
        normaliser.columns, normaliser.mean, normaliser.scale, strict=True
    ):
        if column >= plan.observing.size or np.can_cast(plan.observed_types[column], np.float32):
            continue
        step = float(np.spacing(np.float32(abs(mean))))
        if step > limit * scale and not (plan.observing.whole[column] and step <= 1):
            return (
                f"{plan.observing.labels[column]!r} varies by {scale:.2g} around {mean:.9g}, "
                f"where float32 has steps of {step:.2g}"
            )
    return None


def disagreement(plan: Blueprint) -> str | None:
    """How float32 arithmetic would change the actions, if by more than the tolerances."""
    if not isinstance(scorer := plan.scorer, Layers):
        return None
    states = _probes(scorer)
    exact, rounded = scorer.basis(states) @ scorer.weights, _scores(scorer, states)
    if scorer.limits is None:
        share = (exact.argmax(axis=1) != rounded.argmax(axis=1)).mean()
        return f"{share:.1%} of its choices change" if share > MISMATCHES else None
    low, high = scorer.limits
    gaps = np.abs(exact.clip(low, high) - rounded.clip(low, high))
    share = (gaps / np.where(high > low, high - low, 1)).max()
    return f"its actions change by up to {share:.2%} of their range" if share > TOLERANCE else None


def _narrowed(layer: PrototypeLayer | FourierLayer) -> PrototypeLayer | FourierLayer:
    """The same distances in as few axes as the places span, which for a first layer are few."""
    if isinstance(layer, FourierLayer):
        return layer
    projection, places = layer.projection, centres(layer)
    spanning = np.vstack([projection[1:], places - projection[0]])
    _, lengths, axes = np.linalg.svd(spanning, full_matrices=False)
    axes = axes[: max(np.count_nonzero(lengths > 1e-10 * lengths[0]), 1)].T
    return PrototypeLayer.around(projection @ axes, places @ axes, 1.0, layer.prototypes)


def _probes(scorer: Layers) -> np.ndarray:
    """Normalised states between the prototypes or, without any, all over the range sampled."""
    rng, normaliser = np.random.default_rng(0), scorer.normaliser
    layers = [layer.prototypes for layer in scorer.basis.layers if len(layer.prototypes)]
    if not layers:
        return rng.uniform(normaliser.low, normaliser.high, (_PROBES, len(normaliser.low)))
    prototypes = normaliser(np.vstack(layers))
    here, there = prototypes[rng.integers(len(prototypes), size=(2, _PROBES))]
    return here + rng.uniform(0, 0.5, (_PROBES, 1)) * (there - here)


def _scores(scorer: Layers, states: np.ndarray) -> np.ndarray:
    """The scores of normalised states, with the arithmetic of a float32 file."""
    single, kind = rearranged(scorer), np.float32
    states = states - (single.normaliser.mean - scorer.normaliser.mean) / scorer.normaliser.scale
    features = states.astype(kind) @ single.basis.metric.astype(kind)
    features = np.hstack([np.ones((len(states), 1), kind), features])
    for layer in single.basis.layers:
        places = features @ layer.projection.astype(kind)
        if isinstance(layer, FourierLayer):
            features = np.hstack([features, np.cos(places)])
            continue
        axes = zip(places.T, centres(layer).T.astype(kind), strict=True)
        squares = sum((place[:, None] - centre) ** 2 for place, centre in axes)
        features = np.hstack([features, 1 / (1 + squares)])
    return (features @ single.weights.astype(kind)).astype(float)
