"""Two-valued coordinates that flip now and then, such as a contact sensor or a latch.

A smooth fit would move them a little at every step. Here each has a chance of being on next.
"""

from typing import NamedTuple

import numpy as np

from protorefine.estimation.coordinates import Coordinates

_MOST_SWITCHES = 4
_FEWEST_FLIPS = 2
_MOST_ZOOM = 10.0
_MOST_FLIPPING = 0.2  # share of steps; past it a flag is a passing cue, not a regime


class Switches(NamedTuple):
    axes: np.ndarray  # (F,) of the coordinates
    usual: np.ndarray  # (F,) whether each is on, in the setting that most samples start in

    def states(self, coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
        """(n, F) whether each is on."""
        return 2 * points[:, self.axes] > (coordinates.low + coordinates.high)[self.axes]

    def unusual(self, coordinates: Coordinates, points: np.ndarray) -> np.ndarray:
        return (self.states(coordinates, points) != self.usual).any(axis=1)

    def zoom(self, unusual_points: np.ndarray) -> np.ndarray:
        """(D,) magnifications for the unusual regime, which may fill a thin slice of the space."""
        zoom = 1 / np.clip(unusual_points.std(axis=0), 1 / _MOST_ZOOM, 1)
        zoom[self.axes] = 1
        return zoom


def find_switches(
    coordinates: Coordinates, points: np.ndarray, next_points: np.ndarray
) -> Switches:
    """From steps that went on."""
    two_valued = ((points == coordinates.low) | (points == coordinates.high)).all(axis=0)
    flips = (points != next_points).sum(axis=0)
    lasting = (flips >= _FEWEST_FLIPS) & (flips <= _MOST_FLIPPING * len(points))
    axes = np.flatnonzero(two_valued & lasting & np.isnan(coordinates.labels))
    if not 0 < len(axes) <= _MOST_SWITCHES:
        return Switches(np.zeros(0, np.int64), np.zeros(0, bool))
    on = points[:, axes] == coordinates.high[axes]
    settings, counts = np.unique(on, axis=0, return_counts=True)
    return Switches(axes, settings[counts.argmax()])
