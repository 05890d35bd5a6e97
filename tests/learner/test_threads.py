"""The threads that a fit uses."""

import numpy as np
from threadpoolctl import threadpool_limits

from protorefine import PrototypeLSPI


def test_a_run_is_the_same_however_many_threads_are_allowed():
    def values(threads):
        with threadpool_limits(threads):
            agent = PrototypeLSPI("Pendulum-v1", seed=0).learn(120)
        return agent.linear_policy().value_weights

    assert np.array_equal(values(1), values(2))
