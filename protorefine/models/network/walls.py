"""Limits on single coordinates, past which every episode has ended."""

from typing import Any, NamedTuple, Self

import numpy as np

from protorefine.models.standardised import Standardised

_NOWHERE = 1e7  # past any standardised point


class Walls(NamedTuple):
    """A classifier guesses freely past its samples, and plans then find the gaps in it."""

    places: Any  # (2, D) the lower and the upper one of each coordinate
    widths: Any  # (D,) over which the chance of ending rises

    @classmethod
    def of(cls, data: Standardised) -> Self:
        """The fewest that explain the endings: each in turn takes the most of those left."""
        sides = np.array([[-1.0], [1.0]])
        outward = data.next_points[:, None] * sides
        edges = np.maximum(
            outward[~data.terminated].max(axis=0, initial=-np.inf),
            (data.points[:, None] * sides).max(axis=0),
        )
        places, past = np.full(edges.shape, _NOWHERE), outward[data.terminated] > edges
        gaps = np.zeros(edges.shape[1])
        while (counts := past.sum(axis=0)).max() > 1:
            side, axis = np.unravel_index(counts.argmax(), counts.shape)
            beyond = outward[data.terminated, side, axis] - edges[side, axis]
            gaps[axis] = beyond[beyond > 0].min()
            places[side, axis] = edges[side, axis] + gaps[axis] / 2
            past = past[~past[:, side, axis]]
        # States that come in whole steps leave a gap, and the last safe one is then quite safe.
        steps = np.abs(data.next_points - data.points).mean(axis=0)
        return cls(places * sides, np.maximum(steps - gaps, steps / 10 + 1e-6) / 2)

    def depths(self, points: Any) -> Any:
        """(n,) the log-odds of being past the nearest."""
        xp, (low, high) = points.__array_namespace__(), self.places
        return (xp.maximum(low - points, points - high) / self.widths).max(axis=1)
