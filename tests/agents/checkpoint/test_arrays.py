"""The learner's arrays in a saved file: each is read back, and none is taken unchecked."""

import numpy as np
import pytest

from protorefine import PrototypeLSPI
from protorefine.agents.checkpoint import format_3


@pytest.fixture(scope="module")
def learner():
    return PrototypeLSPI("Pendulum-v1", seed=0).learn(200)._learner


def restored(learner, arrays):
    return format_3.read(learner.layout, learner.config, format_3.write(learner)[0], arrays)


def test_a_restored_learner_answers_exactly_as_before(learner):
    copy, seen = (
        restored(learner, format_3.write(learner)[1]),
        learner.buffer.samples.next_observations,
    )
    assert np.array_equal(copy.act(seen, None), learner.act(seen, None))
    assert np.array_equal(copy.state.fit.features(seen), learner.state.fit.features(seen))
    assert np.array_equal(copy.state.fit.fitted_model.policy, learner.state.fit.fitted_model.policy)
    assert copy.report == learner.report


def test_every_array_is_checked_for_type_shape_and_numbers(learner):
    arrays = format_3.write(learner)[1]
    for name, array in arrays.items():
        damaged = [np.zeros(array.shape, np.float32), array[None]]
        if array.size and array.ndim:
            damaged.append(array[:-1])
        if array.size and array.dtype == float and "label" not in name:
            damaged.append(array + np.nan)
        for wrong in damaged:
            with pytest.raises(ValueError, match="wrong type, shape or values"):
                restored(learner, {**arrays, name: wrong})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("policy/layers/inputs/column", 3),
        ("policy/layers/inputs/scale", 0),
        ("policy/layers/features/layers", 10**6),
        ("planning/used/lookahead_steps", -1),
        ("samples/steps", 0),
        ("cache/model/kernel/normaliser/columns", 3),
        ("cache/model/kernel/normaliser/scale", 0),
        ("cache/model/kernel/support/actions", -2),
    ],
)
def test_impossible_values_are_refused(learner, name, value):
    arrays = format_3.write(learner)[1]
    with pytest.raises(ValueError, match=name.split("/")[-1]):
        restored(learner, {**arrays, name: np.full_like(arrays[name], value)})
