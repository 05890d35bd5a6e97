"""Advice on endings concerns the greedy policy, and not the episodes that explore."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from protorefine import PrototypeLSPI, Transitions


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize(("fine", "fires"), [(30, False), (4.1, True)])
def test_only_a_policy_that_trips_is_said_to_gain_by_it(counted, fine, fires):
    # Action 0 heats the motor, which trips at 4, and action 1 cools it. Every step costs 2, but
    # with the large fine it is cheap to keep the motor cold, and the best policy never trips.
    rng, heat, rows = np.random.default_rng(0), 0, []
    for _ in range(400):
        action = int(rng.random() < 0.4)
        reached = max(heat + 1 - 2 * action, 0)
        tripped = reached == 4
        cost = 2 if heat or not action or fires else 0.1
        rows.append(([heat], action, -fine if tripped else -cost, [reached], tripped))
        heat = 0 if tripped else reached
    agent = PrototypeLSPI(
        observation_space=Box(0, 4, (1,), int if counted else float),
        action_space=Discrete(2),
        model="counts" if counted else "kernel",
        n_prototypes=8,
        seed=0,
    ).fit(Transitions(*map(np.array, zip(*rows, strict=True))))
    assert (agent.predict([3])[0] == agent.predict([0])[0] == 0) == fires
    assert any("Ending early pays" in sentence for sentence in agent.diagnose()) == fires
