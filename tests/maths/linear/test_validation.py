import numpy as np

from protorefine.maths.linear.validation import BlockedRegression, kernel_residuals


def test_blocked_errors_are_those_of_refitting_without_each_block():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(50, 3))
    targets = inputs[:, :2] + rng.normal(size=(50, 2))
    x, squares = np.column_stack([inputs[:, [0, 2]], np.ones(50)]), []
    for block in np.arange(50) // 10 == np.arange(5)[:, None]:
        weights = np.linalg.lstsq(x[~block], targets[~block])[0]
        squares.append((targets[block] - x[block] @ weights) ** 2)
    found = BlockedRegression.of(inputs, targets).errors(np.array([0, 2]))
    np.testing.assert_allclose(found, np.mean(squares, axis=(0, 1)), rtol=1e-4)


def test_kernel_residuals_lose_a_smooth_function_and_keep_noise():
    rng = np.random.default_rng(0)
    inputs, noise = rng.uniform(-2, 2, (200, 2)), rng.normal(size=200)
    targets = np.column_stack([np.sin(inputs[:, 0]) * inputs[:, 1], noise])
    smooth, noisy = kernel_residuals(*inputs.T[..., None], targets, 200).var(axis=0) / targets.var(
        axis=0
    )
    assert smooth < 0.01 and 0.95 < noisy < 1.1


def test_rare_spikes_in_useless_regressors_leave_the_errors_alone():
    rng = np.random.default_rng(0)
    inputs, spikes = rng.normal(size=(1000, 1)), np.zeros((1000, 6))
    spikes[:6], spikes[-1] = rng.normal(0, 1e-2, (6, 6)), 1
    targets = inputs + rng.normal(0, 0.3, (1000, 1))
    found = BlockedRegression.of(np.hstack([inputs, spikes]), targets).errors(np.arange(7))
    np.testing.assert_allclose(found, 0.3**2, rtol=0.1)


def test_rare_pulses_still_explain_what_they_cause():
    pulses = 1.0 * (np.arange(1000)[:, None] % 100 == 0)
    found = BlockedRegression.of(pulses, pulses).errors(np.arange(1))
    assert found < 0.02 * pulses.var()
