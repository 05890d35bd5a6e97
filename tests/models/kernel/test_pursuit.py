import numpy as np

from protorefine.models.kernel.sharp_reward import fit_sharp_reward


def gap(inputs):
    return inputs[:, 0] - inputs[:, 3]


def blurred(inputs):
    return -np.hypot(gap(inputs), 0.3)


def test_a_kink_along_one_of_many_directions_is_resolved():
    inputs, fresh = np.random.default_rng(0).normal(size=(2, 400, 6))
    sharp = fit_sharp_reward(inputs, -np.abs(gap(inputs)), blurred(inputs), np.eye(6) / 3)
    fresh[:, 3] = fresh[:, 0]
    assert np.abs(sharp(fresh, blurred(fresh))).mean() < 0.05  # the blurred fit errs by 0.3
    far = 30 * np.roll(fresh, 1, axis=1)
    assert np.abs(sharp(far, blurred(far)) - blurred(far)).max() <= 0.3


def test_noise_is_not_taken_for_detail():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(100, 6))
    noisy = blurred(inputs) + rng.normal(0, 0.3, 100)
    assert fit_sharp_reward(inputs, noisy, blurred(inputs), np.eye(6) / 3) is None
