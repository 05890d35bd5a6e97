"""A layer of features with which a quadratic value is exact."""

from typing import NamedTuple

import numpy as np


class Squares(NamedTuple):
    projection: np.ndarray

    def __call__(self, before):
        return (before @ self.projection) ** 2

    def gradients(self, before, activations, upstream):
        return 2 * upstream * (before @ self.projection) @ self.projection.T
