"""One-step advantages in a fitted model, against the newsvendor's closed form."""

import numpy as np
from scipy.stats import norm

from protorefine.config import Config
from protorefine.control.advantages import backed_up_advantages
from protorefine.data.samples import Layout, Samples
from protorefine.learner.fitting import fit_model
from protorefine.models.pessimism import Objective, Simulator


def test_an_order_allows_for_the_noise_of_its_own_step():
    """The next stock is the order plus unit noise. A unit short costs 9, and one left over 1."""
    rng, orders, never = np.random.default_rng(0), np.linspace(-1.3, 2.6, 4), np.zeros(1500, bool)
    stocks, taken = rng.normal(size=(1500, 1)), rng.integers(4, size=(1500, 1))
    reached, masks = rng.normal(orders[taken]), np.zeros((2, 1500, 0), bool)
    samples = Samples(stocks, 1.0 * taken, stocks[:, 0], reached, never, ~never, ~never, *masks)
    layout = Layout(np.full(1, -np.inf), np.full(1, np.inf), np.zeros(1, bool), False, 4, 0)
    model = fit_model("kernel", layout, samples, None, None, Config(), rng)

    def values(states):
        return -np.maximum(stock := model.observations(states), -9 * stock)

    simulator, states = Simulator(model, Objective(0.9, -99, 0, -99, 1)), model.normaliser(stocks)
    found = backed_up_advantages(simulator, values, np.ones((1, 1)), states, states, 0, rng)
    # At the mean next stock, the order of 0 would look best.
    assert found.mean(axis=0).argmax() == np.abs(orders - norm.ppf(0.9)).argmin() == 2
