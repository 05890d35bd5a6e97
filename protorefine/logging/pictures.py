"""Pictures of a fitted model. Matplotlib is imported on first use, and pyplot never."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from protorefine.logging.model_view import ModelView, coordinate_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_BARS = 16
MAX_BAR_LABEL, MAX_AXIS_LABEL = 22, 40
MAX_NUMBERED_PROTOTYPES = 32
TITLE_STYLE: dict[str, Any] = {"size": 11, "y": 1.04}  # above the axes' powers of ten


@dataclass(frozen=True)
class Plane:
    """Where the shown states lie in a picture."""

    states: np.ndarray  # (n,) in increasing order
    points: np.ndarray  # (n, 2)
    labels: tuple[str, str]


def plot_relevance(
    relevance: np.ndarray, names: Sequence[str] | None = None, ax: "Axes | None" = None
) -> "Figure":
    """A bar chart of each observation coordinate's relevance, limited to the most relevant."""
    from matplotlib.figure import Figure

    labels = coordinate_names(len(relevance), names)
    shown = np.sort(np.argsort(-relevance, kind="stable")[:MAX_BARS])
    share = f": top {len(shown)} of {len(labels)}" if len(shown) < len(labels) else ""
    ax = ax or Figure(figsize=(5, 1.5 + 0.25 * len(shown)), layout="constrained").subplots()
    ax.barh(range(len(shown)), relevance[shown])
    ax.set_yticks(range(len(shown)), [labels[index] for index in shown], parse_math=False)
    ax.set_title(f"Relevance{share}", **TITLE_STYLE)
    ax.set(xlabel="length of one std in the metric", xlim=(0, 1.02), ylim=(len(shown) - 0.4, -0.6))
    figure: Any = ax.figure
    return figure.figure  # the whole figure, also for axes in a subfigure


def model_pictures(view: ModelView) -> "dict[str, Figure]":
    """The value function, and the prototypes and relevance where they have something to show."""
    plane = choose_plane(view)
    pictures = {"value_function": _value_picture(view, plane)}
    if view.features.shape[1]:
        pictures["prototypes"] = _prototype_picture(view, plane)
    if len(view.relevance) > 1:
        labels = [_shortened(label, MAX_BAR_LABEL) for label in view.labels]
        _, ax = _card(left=0.06 + 0.02 * max(map(len, labels)))
        pictures["relevance"] = plot_relevance(view.relevance, labels, ax)
    return pictures


def choose_plane(view: ModelView) -> Plane:
    """The two most relevant coordinates, or principal components if most states would overlap."""
    states = view.shown_states()
    observations, labels = view.observations[states], view.labels
    if len(labels) == 1:
        points = np.column_stack([observations, view.values[states]])
        return Plane(states, points, (labels[0], "value"))
    first, second = np.sort(view.ranked_coordinates()[:2])
    points = observations[:, [first, second]]
    if len(np.unique(points, axis=0)) >= len(np.unique(observations, axis=0)) / 3:
        return Plane(states, points, (labels[first], labels[second]))
    spread = observations.std(axis=0)
    scaled = (observations - observations.mean(axis=0)) / np.where(spread > 0, spread, 1)
    directions, lengths, _ = np.linalg.svd(scaled * view.relevance, full_matrices=False)
    components = ("principal component 1", "principal component 2")
    return Plane(states, directions[:, :2] * lengths[:2], components)


def _value_picture(view: ModelView, plane: Plane) -> "Figure":
    figure, ax = _card(right=0.8)
    values = view.values[plane.states]
    low, high = _limits(values, margin=0)
    dots = _scatter(ax, plane, "Value at samples and prototypes", c=values, vmin=low, vmax=high)
    scale = figure.colorbar(dots, figure.add_axes((0.83, 0.14, 0.03, 0.74))).ax
    scale.locator_params(nbins=5)
    scale.ticklabel_format(axis="y", scilimits=(-2, 4))
    return figure


def _prototype_picture(view: ModelView, plane: Plane) -> "Figure":
    from matplotlib.colors import hsv_to_rgb

    figure, ax = _card()
    numbers = np.arange(len(view.prototypes))
    # Hues a golden angle apart, so that any first few differ well.
    colours = hsv_to_rgb([((0.58 + 0.382 * k) % 1, 0.8, (0.72, 0.95)[k // 5 % 2]) for k in numbers])
    nearest = view.features[plane.states].argmax(axis=1)
    _scatter(ax, plane, "Prototypes, and the states nearest each", c=colours[nearest])
    xs, ys = plane.points[np.searchsorted(plane.states, view.prototypes)].T
    numbered = len(numbers) <= MAX_NUMBERED_PROTOTYPES
    ax.scatter(xs, ys, 240 if numbered else 50, "white", edgecolors=list(colours), lw=1.5)
    for number, x, y in zip(numbers, xs, ys, strict=True) if numbered else ():
        ax.text(x, y, str(number), ha="center", va="center_baseline", size=9)
    return figure


def _card(left: float = 0.19, right: float = 0.96) -> "tuple[Figure, Axes]":
    """700 × 580 pixels: twice a card of TensorBoard, which scales pictures without smoothing."""
    from matplotlib.figure import Figure

    # Positions are fixed, because automatic layout would measure every label again.
    figure = Figure(figsize=(4.375, 3.625), dpi=160)
    figure.set_layout_engine("none")
    ax = figure.add_axes((left, 0.14, right - left, 0.74))
    ax.xaxis.set_label_coords((left + right) / 2, 0.06, figure.transFigure)
    ax.yaxis.set_label_coords(0.05, 0.51, figure.transFigure)
    return figure, ax


def _scatter(ax: "Axes", plane: Plane, title: str, **colours: Any) -> Any:
    x, y = plane.points.T
    ax.set(xlim=_limits(x), ylim=_limits(y), axisbelow=True)
    ax.set_title(title, **TITLE_STYLE)
    ax.set_xlabel(_shortened(plane.labels[0], MAX_AXIS_LABEL), parse_math=False)
    ax.set_ylabel(_shortened(plane.labels[1], MAX_AXIS_LABEL), parse_math=False)
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    ax.ticklabel_format(scilimits=(-2, 4))
    ax.grid(color="0.9")
    return ax.scatter(x, y, s=np.clip(18_000 / max(1, len(x)), 13, 80), lw=0, **colours)


def _shortened(label: str, most: int) -> str:
    """Without its middle, since the end may hold an index or a unit."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


def _limits(values: np.ndarray, margin: float = 0.06) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    # Differences this small are rounding, and must not fill the picture.
    flat = high - low <= 1e-4 * abs(high)
    room = (abs(high) / 10 or 1.0) if flat else margin * (high - low)
    return low - room, high + room
