"""Agents fitted to logs of small continuous tasks whose answers are known."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from medians import assert_median
from scipy.linalg import solve_discrete_are
from scipy.stats import ortho_group

from protorefine import PrototypeLSPI, Transitions
from protorefine.config import Planner
from protorefine.control.rollouts import imagine
from protorefine.models.pessimism import Simulator

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(before, actions, rewards, after, ended=None, masks=(), gamma=0.9, **settings):
    ended = np.zeros(len(before), bool) if ended is None else ended
    agent = PrototypeLSPI(
        observation_space=Box(-np.inf, np.inf, before.shape[1:], np.float64),
        action_space=Discrete(actions.max() + 1) if actions.ndim == 1 else Box(-1, 1, dtype=float),
        gamma=gamma,
        model="kernel",
        seed=0,
        # The plan itself is tested here, and not how far a log lets the agent follow it.
        **{"offline.guard": False, **settings},
    )
    return agent.fit(Transitions(before, actions, rewards, after, ended, None, *masks))


def fit_of(agent):
    return agent._learner.state.fit


def drawn(agent, action, rng):
    """The next observations of one imagined step from each sample."""
    model, seen = fit_of(agent).model, agent.transitions().observations
    step = model.step(model.normaliser(seen), np.full((len(seen), 1), action), rng)
    return model.observations(step.next_states)


def constant(agent, *outputs):
    """The agent's linear policy, with weights that give the same outputs everywhere."""
    linear = fit_of(agent).policy
    return linear._replace(weights=np.outer(linear.constant, outputs))


def imagined(agent, outputs, observations, rng, **planner):
    fit, linear = fit_of(agent), constant(agent, *outputs)
    simulator, states = Simulator(fit.model, fit.plan.objective), fit.model.normaliser(observations)
    return imagine(simulator, linear.basis, linear.weights, states, Planner(**planner), rng)


def line(rng, count=600):
    """States in [-1, 1], actions, and where those lead: 0.2 to the left or to the right."""
    before, actions = rng.uniform(-1, 1, (count, 1)), rng.integers(2, size=count)
    return before, actions, before + 0.4 * actions[:, None] - 0.2


def test_success_and_failure_are_told_apart(rng):
    before, actions, after = line(rng)
    ended = np.abs(after[:, 0]) > 1
    agent = fitted(before, actions, 10 * np.sign(after[:, 0]) * ended, after, ended)
    states, steps_left = np.array([[-0.9], [-0.1], [0.5], [0.9]]), np.array([9, 5, 2, 0])
    assert agent.q_values(states)[:, 1] == pytest.approx(10 * 0.9**steps_left, abs=1)
    assert agent.q_values(states[0])[0] == pytest.approx(-10, abs=1)


def test_a_random_termination_shortens_the_horizon(rng):
    before, actions, after = line(rng, 1500)
    agent = fitted(before, actions, np.ones(1500), 0.8 * after, rng.random(1500) < 0.3)
    assert np.median(agent.q_values(before)) == pytest.approx(1 / (1 - 0.9 * 0.7), rel=0.25)


@pytest.mark.usefixtures("short_plans")
def test_a_few_outliers_do_not_bend_the_dynamics(rng):
    before, actions, after = line(rng)
    outliers = 2.0 * (rng.random((600, 1)) < 0.04)
    model = fit_of(fitted(before, actions, -before[:, 0], after + outliers)).model
    step = model.step(model.normaliser(before), actions[:, None])
    residuals = model.observations(step.next_states) - after
    assert np.median(np.abs(residuals)) < 0.1 * outliers.mean()


def heteroscedastic(rng, sign):
    """Action 0 leads to 0.4, and action 1 to -1 or 1, whose mean is 0. A state x pays sign · x²."""
    before, actions = rng.uniform(-1.1, 1.1, (1000, 1)), rng.integers(2, size=1000)
    after = np.where(actions, rng.choice([-1, 1], 1000), 0.4)[:, None]
    return fitted(before, actions, sign * before[:, 0] ** 2, after)


@pytest.mark.parametrize(("sign", "best"), [(-1, 0), (1, 1)])
def test_a_noisy_action_is_judged_by_its_outcomes_and_not_by_their_mean(sign, best, rng):
    def share_of_best(_):
        choices = heteroscedastic(rng, sign).predict(np.linspace(-1, 1, 41)[:, None])[0]
        return np.mean(choices == best)

    assert_median(share_of_best, lambda share: share > 0.8)


@pytest.mark.usefixtures("short_plans")
def test_imagined_steps_have_the_noise_of_their_own_action(rng):
    agent = heteroscedastic(rng, -1)
    safe, risky = drawn(agent, 0, rng), drawn(agent, 1, rng)
    assert np.abs(safe - 0.4).mean() < 0.1 and np.abs(np.abs(risky) - 1).mean() < 0.25


def with_noise(rng, rotation, **settings):
    """A line that pays for its centre, beside five channels of noise."""
    before, actions, after = line(rng, 800)
    noise = rng.normal(size=(800, 5))
    next_noise = 0.9 * noise + 0.436 * rng.normal(size=noise.shape)
    observed = (
        np.hstack([2 * before, noise]) @ rotation,
        np.hstack([2 * after, next_noise]) @ rotation,
    )
    return fitted(observed[0], actions, -(after[:, 0] ** 2), observed[1], **settings)


@pytest.mark.parametrize("rotation", [np.eye(6), ortho_group.rvs(6, random_state=0)])
def test_the_metric_drops_noise_however_it_is_rotated(rotation, rng):
    agent = with_noise(rng, rotation)
    embed = fit_of(agent).model.embed
    lengths = np.linalg.norm(embed(rotation) - embed(np.zeros((1, 6))), axis=1)
    assert lengths[1:].max() < 0.2 * lengths[0]
    assert agent.relevance.argmax() == np.abs(rotation[0]).argmax()
    probes = rng.normal(size=(100, 6))
    probes[:, 0] = rng.choice([-1, 1], 100)
    assert (agent.predict(probes @ rotation)[0] == (probes[:, 0] < 0)).mean() > 0.9


@pytest.mark.usefixtures("short_plans")
def test_without_a_learned_metric_every_channel_counts_alike(rng):
    assert with_noise(rng, np.eye(6), learn_metric=False).relevance == pytest.approx(np.ones(6))


@pytest.fixture(scope="module")
def regulator():
    """x' = x + u / 2, for a cost of x² + u²."""
    before, actions = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 1))
    return fitted(before, actions, -(before**2 + actions**2)[:, 0], before + actions / 2)


def riccati():
    """The optimal cost P x² and action -K x of the regulator, at a discount of 0.9."""
    cost = solve_discrete_are(0.9**0.5, 0.9**0.5 / 2, 1, 1).item()
    return cost, 0.9 * cost / 2 / (1 + 0.9 * cost / 4)


def test_actions_and_a_given_policys_value_approach_the_riccati_solution(regulator):
    states, (cost, gain) = np.linspace(-0.8, 0.8, 17)[:, None], riccati()
    assert np.abs(regulator.predict(states)[0] + gain * states).mean() < 0.2
    values = regulator.policy_value(lambda state: np.clip(-gain * state, -1, 1), states)
    assert values == pytest.approx(-cost * states[:, 0] ** 2, abs=0.15)


def test_a_rollout_earns_what_its_actor_would(regulator, rng):
    # With u = 0 the state stays put, and the last one is worth -3.
    rollouts = imagined(
        regulator, (-3, 0), np.array([[0.7]]), rng, horizon=10, action_noise=0, trace_decay=1
    )
    expected = -0.49 * (1 - 0.9**10) / 0.1 - 3 * 0.9**10
    assert rollouts.returns[0] == pytest.approx(expected, rel=0.05)


def test_the_linear_actor_alone_comes_near_the_riccati_cost(regulator):
    states, policy = np.linspace(-0.8, 0.8, 16)[:, None], regulator.linear_policy()
    least, paid = riccati()[0] * (states**2).sum(), 0
    for time in range(40):
        actions = policy.predict(states)[0]
        paid, states = paid + 0.9**time * (states**2 + actions**2).sum(), states + actions / 2
    assert least <= paid < 1.1 * least  # typically 1.01; doing nothing costs 4


def test_given_actions_have_the_riccati_advantages(regulator):
    actions, (cost, _) = np.linspace(-0.8, 0.8, 9), riccati()
    found = regulator.q_values(np.full((9, 1), 0.3), actions=actions[:, None])
    exact = -(0.09 + actions**2) - 0.9 * cost * (0.3 + actions / 2) ** 2
    assert found - found.mean() == pytest.approx(exact - exact.mean(), abs=0.1)


@pytest.mark.usefixtures("short_plans")
def test_imagined_episodes_obey_masks(rng):
    # Only action 1 pays, and it is allowed only left of 0.
    before = rng.uniform(-1, 1, (600, 1))
    masks = np.hstack([before < 9, before < 0])
    actions = rng.integers(2, size=600) * masks[:, 1]
    agent = fitted(before, actions, 1.0 * actions, 0.8 * before, masks=(masks, masks))
    greedy, at_random = (
        imagined(agent, (0, 0, 1), before, rng, horizon=1, epsilon=epsilon).returns[0]
        for epsilon in (0, 1)
    )
    left, right = before[:, 0] < -0.1, before[:, 0] > 0.1
    assert greedy[left].min() > 0.9 and greedy[right].max() < 0.1 and at_random[right].max() < 0.1


def test_box_actions_stay_near_those_of_a_narrow_log(rng):
    before, actions = rng.uniform(-1, 1, (400, 1)), rng.uniform(0.2, 0.5, (400, 1))
    agent = fitted(before, actions, (before * actions)[:, 0], 0.9 * before)
    for policy in (agent, agent.linear_policy()):
        assert policy.predict([[-0.8], [0.8]])[0][:, 0] == pytest.approx([0.2, 0.5], abs=0.07)


@pytest.mark.usefixtures("short_plans")
def test_an_unpredictable_channel_stays_if_the_reward_depends_on_it(rng):
    before, actions, after = line(rng)
    cues, next_cues = rng.normal(size=(2, 600, 3))
    rewards = cues[:, 0] * (2 * actions - 1) + cues[:, 0]
    agent = fitted(np.hstack([before, cues]), actions, rewards, np.hstack([after, next_cues]))
    assert agent.relevance[1] > 3 * agent.relevance[2:].max()


@pytest.mark.usefixtures("short_plans")
def test_a_noisy_price_stays_in_the_metric_though_the_state_matters_far_more(rng):
    before, actions, after = line(rng)
    prices, next_prices = rng.normal(size=(2, 600, 3))
    rewards = 0.1 * prices[:, 0] * (2 * actions - 1) - 3 * after[:, 0] ** 2
    observed = np.hstack([before, prices]), np.hstack([after, next_prices])
    relevance = fitted(observed[0], actions, rewards, observed[1], n_prototypes=2).relevance
    assert relevance[1] > 3 * relevance[2:].max()


@pytest.mark.usefixtures("short_plans")
def test_a_glitch_in_a_log_is_named(rng):
    before, actions, after = line(rng, 100)
    before[37] = 1e4
    with pytest.warns(UserWarning, match="At index 37, .* is 10000"):
        fitted(before, actions, after[:, 0], after)


def test_a_deterministic_log_supports_only_its_own_choices(rng):
    # Action 1 pays more, but the log takes it only right of 0.
    before = rng.uniform(-1, 1, (600, 1))
    actions = (before[:, 0] > 0).astype(int)
    agent = fitted(before, actions, 1.0 * actions, 0.9 * before)
    assert agent.predict([[-0.8], [-0.2], [0.2], [0.8]])[0].tolist() == [0, 0, 1, 1]


@pytest.fixture(scope="module")
def latch():
    """A binary variable that comes on right of 0.7 and stays on. It reverses the actions."""
    rng = np.random.default_rng(0)
    before, actions, after = line(rng, 1500)
    on = rng.random((1500, 1)) < 0.3
    after = np.where(on, 2 * before - after, after)
    observed = np.hstack([before, on]), np.hstack([after, on | (after > 0.7)])
    return fitted(observed[0], actions, -(after[:, 0] ** 2), observed[1], n_prototypes=2)


def test_a_binary_variable_flips_at_its_boundary_and_each_side_has_its_own_dynamics(latch):
    model = fit_of(latch).model
    before = np.array([[0.0, 0], [0.4, 0], [0.6, 0], [0.0, 1], [0.6, 1]])
    step = model.step(model.normaliser(before), np.ones((5, 1)))
    after = np.array([[0.2, 0], [0.6, 0], [0.8, 1], [-0.2, 1], [0.4, 1]])
    assert model.observations(step.next_states) == pytest.approx(after, abs=0.02)


def test_an_imagined_binary_variable_is_on_or_off(latch, rng):
    binary = drawn(latch, 1, rng)[:, 1]
    assert np.unique(binary.round(9)).tolist() == [0, 1]


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_lookahead_averages_the_returns_of_each_depth(steps, regulator):
    # The value is -3 everywhere, and the actor's u = 0 stays put for a cost of x².
    fit, linear = fit_of(regulator), constant(regulator, -3, 0)
    q_values = fit.lookahead(linear, steps).q_values(np.array([[0.3]]))
    pushes, discounts = fit.action_grid, 0.9 ** np.arange(1, steps + 1)
    later = (0.3 + pushes / 2) ** 2 * (0.9 - discounts) / 0.1
    returns = -(0.09 + pushes**2) - later - 3 * discounts
    assert q_values[0] == pytest.approx(returns.mean(axis=1), abs=0.02)


def test_a_small_probability_of_a_costly_latch_is_avoided(rng, tmp_path):
    """Action 1 pays 1, and one time in five sets a latch worth -6 / 0.3: its Q is -1.8, not 0."""
    state, latched = rng.uniform(-1, 1, (1500, 2)), rng.random(1500) < 0.3
    actions = rng.integers(2, size=1500)
    moved = 0.9 * state + 0.3 * rng.normal(size=state.shape)
    after = np.c_[moved, latched | ((actions == 1) & (rng.random(1500) < 0.2))]
    rewards = np.where(latched, -6.0, actions)
    fitted(np.c_[state, latched], actions, rewards, after, gamma=0.7).save(tmp_path / "agent")
    for lookahead in (0, 1, 6):
        agent = PrototypeLSPI.load(tmp_path / "agent", lookahead=lookahead)
        q_values = agent.q_values(np.c_[state[:200], np.zeros(200)])
        assert q_values.argmax(axis=1).mean() < 0.2, lookahead


def test_values_count_on_no_forbidden_action_ahead(rng):
    """Only past 0.8 may an action stay put and earn 2, and no path from -0.2 is there in time."""
    before = rng.uniform(-1, 1, 800)
    actions = (rng.random((800, 3)) * np.c_[np.ones((800, 2)), before > 0.8]).argmax(axis=1)
    after = np.where(actions == 2, before, 0.9 * before + 0.2 * actions - 0.1)
    masks = [np.c_[np.ones((800, 2), bool), state > 0.8] for state in (before, after)]
    rewards = 2.0 * (actions == 2) - 0.3 * before
    agent = fitted(before[:, None], actions, rewards, after[:, None], masks=masks, gamma=0.7)
    # Going left for ever passes -1 + 0.8 × 0.9ᵗ; the prize, 18 steps away, is worth under 0.02.
    assert agent.q_values([-0.2])[0] == pytest.approx(0.3 * (1 / 0.3 - 0.8 / 0.37), abs=0.1)


@pytest.mark.usefixtures("short_plans")
def test_the_sampling_noise_of_nearby_samples_is_not_imagined_again(rng):
    before, actions, after = line(rng)
    agent = fitted(before, actions, after[:, 0] + rng.normal(size=len(after)), after)
    model = fit_of(agent).model
    paid = model.step(model.normaliser(before), np.ones((len(before), 1)), rng).rewards
    assert (paid - before[:, 0]).std() < 0.2  # the mean of eight samples' noise would give 0.35
