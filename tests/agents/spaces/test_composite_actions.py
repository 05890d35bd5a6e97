"""Dict and Tuple actions: all finite, all Box, and modes with amounts."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate
from medians import assert_median
from mode_plants import GAMMA, Climate, Gearbox, Ordering

from protorefine import PrototypeLSPI, Transitions
from protorefine.agents.runner.evaluation import run_episodes
from protorefine.agents.spaces.actions import action_codec, flat_layout, given_masks
from protorefine.agents.spaces.observations import ObservationCodec
from protorefine.data.arrays import side_by_side, take
from protorefine.models.actions import Actions, sampled_limits

FINITE = Dict([("valve", Discrete(3, start=-1)), ("pumps", Tuple([MultiBinary(2)]))])
BOXES = Tuple([Box(0, 10, (1,)), Dict(steps=Box(0, 900, (1,), np.int32))])
MIXED = Dict([("power", Box(0, 4, (1,))), ("unit", Tuple([Discrete(2, start=5), Discrete(3)]))])
SPACES = pytest.mark.parametrize("space", [FINITE, BOXES, MIXED], ids=["finite", "box", "mixed"])


class Recorder(gym.Env):
    observation_space = Box(-1, 1, (1,))

    def __init__(self, space, mask=None):
        self.action_space, self.taken = space, []
        self.info = {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        assert action in self.action_space, action
        self.taken.append(action)
        reached = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return reached, float(reached[0]), False, len(self.taken) % 10 == 0, self.info


def numbers(space, actions):
    return np.array([gym.spaces.flatten(space, action) for action in actions], float)


@SPACES
def test_a_batch_in_any_form_comes_back_as_it_was(space):
    space.seed(0)
    codec, actions = action_codec(space), [space.sample() for _ in range(20)]
    batch = codec.decode(flat := codec.encode(actions))
    assert batch in batch_space(space, 20)
    back = iterate(batch_space(space, 20), batch)
    np.testing.assert_allclose(numbers(space, back), numbers(space, actions), atol=1e-6)
    for form in (batch, side_by_side(batch)):
        np.testing.assert_allclose(codec.encode(form), flat, atol=1e-6)


def test_a_mode_takes_its_highest_score_and_is_recorded_as_applied():
    codec = action_codec(MIXED)
    batch = codec.decode(np.array([[0.1, 0.3, -0.2, -0.2, -0.9, 0.5]]))
    assert take(batch, 0) == batch[0] == {"power": 3.0, "unit": (6, 0)}
    assert codec.encode(batch).tolist() == [[-1, 1, 1, -1, -1, 0.5]]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"power": [5.0], "unit": (5, 0)}, r"action\['power'\] at index 0 is 5.0"),
        ({"power": [1.0], "unit": (5, 1.5)}, r"action\['unit'\]\[1\] at index 0 is 1.5"),
        ({"power": [1.0], "unit": (7, 0)}, r"action\['unit'\]\[0\] at index 0 is 7"),
        ({"power": [1.0], "unit": (5,)}, "a tuple of 2 parts"),
        ({"unit": (5, 0)}, "a dict with keys"),
    ],
)
def test_a_wrong_action_is_refused_by_its_part(action, message):
    with pytest.raises(ValueError, match=message):
        action_codec(MIXED).encode([action])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Tuple([Discrete(40), Box(0, 1)]), "number 41; the limit is 32.*integer Box"),
        (Tuple([Discrete(20), Discrete(20)]), "400 joint actions"),
        (Tuple([Discrete(2), Box(0, np.inf)]), "finite bounds"),
        (Dict(), "0 parts"),
    ],
)
def test_a_space_past_the_limits_is_refused(space, message):
    with pytest.raises(ValueError, match=message):
        action_codec(space)


def test_an_environment_may_have_wider_amounts_but_no_other_modes():
    codec = action_codec(Tuple([Discrete(2), Box(0, 1)]))
    assert codec.suits(Tuple([Discrete(2), Box(0, 2)]))
    others = Tuple([Discrete(3), Box(0, 1)]), Tuple([Discrete(2), Box(0, 0.5)]), Box(0, 1, (2,))
    assert not any(map(codec.suits, others))


@pytest.mark.parametrize(("modes", "count"), [([2, 3], 18), ([2, 3, 3, 3], 10)])
def test_the_grid_holds_only_real_modes_and_flags_the_untried(modes, count):
    codec = action_codec(Tuple([MultiDiscrete(modes), Box(0, 1)]))
    layout = flat_layout(ObservationCodec(Discrete(2)), codec)
    grid = Actions(layout).grid
    assert len(np.unique(grid, axis=0)) == count
    np.testing.assert_array_equal(codec.encode(codec.decode(grid)), grid)
    never = codec.values(grid)[:, 1] == 2
    actions = Actions(layout, sampled_limits(grid[~never]))
    np.testing.assert_array_equal(actions.untried(grid), never)
    assert (codec.values(actions.applied(grid + 0.1))[:, 1] != 2).all()


@SPACES
@pytest.mark.usefixtures("short_plans")
def test_actions_go_everywhere_in_their_own_form(space, tmp_path):
    copies = [Recorder(space), Recorder(space)]
    agent = PrototypeLSPI(SyncVectorEnv([lambda c=c: c for c in copies]), seed=0).learn(60)
    data, probes = agent.transitions(), np.array([[-0.5], [0.5]])
    kept = numbers(space, iterate(batch_space(space), data.actions))
    assert sorted(kept.tolist()) == sorted(
        numbers(space, copies[0].taken + copies[1].taken).tolist()
    )

    batch, one = agent.predict(probes)[0], agent.predict(probes[1])[0]
    assert batch in batch_space(space, 2) and one in space
    assert agent.q_values(probes[1], one) == pytest.approx(agent.q_values(probes, batch)[1])
    assert agent.action_grid in batch_space(space, len(agent.q_values(probes[0])))
    assert run_episodes(agent, [Recorder(space), Recorder(space)], [0, 1]).lengths.sum() == 20

    agent.save(tmp_path / "agent")
    loaded = PrototypeLSPI.load(tmp_path / "agent", env=Recorder(space))
    np.testing.assert_array_equal(side_by_side(loaded.predict(probes)[0]), side_by_side(batch))
    assert len(loaded.learn(3).env.taken) == 3
    for name in ("log.csv", "log.npz"):
        data.write(tmp_path / name)
        read = Transitions.read(tmp_path / name).with_spaces(action_space=space)
        np.testing.assert_array_equal(side_by_side(read.actions), side_by_side(data.actions))


@pytest.mark.usefixtures("short_plans")
def test_a_mask_may_have_the_structure_of_the_space():
    mask = {"valve": np.array([1, 0, 1], np.int8), "pumps": (np.array([1, 2], np.int8),)}
    env = Recorder(FINITE, mask)
    agent = PrototypeLSPI(env, seed=0).learn(30)
    allowed = {(valve, 1, second) for valve in (-1, 1) for second in (0, 1)}
    assert {(action["valve"], *action["pumps"][0]) for action in env.taken} == allowed
    each = {"valve": np.eye(3, dtype=np.int8)[[0, 2]], "pumps": (np.array([[1, 0], [1, 1]]),)}
    chosen = agent.predict([[0.0], [0.0]], action_masks=each)[0]
    assert side_by_side(chosen).tolist() == [[-1, 1, 0], [1, 1, 1]]
    pair = action_codec(Tuple([Discrete(2), Discrete(3)]))
    shared = given_masks(pair, (np.array([0, 1]), np.array([1, 0, 1])), 2)
    assert shared.tolist() == [[False, False, False, True, False, True]] * 2


def test_a_log_with_a_mode_column_and_an_amount_column_is_learned(tmp_path):
    env, rng, rows = Ordering(), np.random.default_rng(0), []
    for stock in rng.uniform(-5, 20, 300):
        mode, amount = rng.integers(2), rng.uniform(0, 20)
        reached, cost = env.move(np.array([[stock]]), mode, amount, rng.random())
        rows.append(f"{stock},{amount},{mode},{-cost[0]},{reached.item()},0")
    path = tmp_path / "orders.csv"
    path.write_text("\n".join(["obs,action_amount,action_mode,reward,next_obs,terminated", *rows]))
    data = Transitions.read(path)
    inferred = data.with_spaces(labels="action_mode").action_space
    assert isinstance(inferred[0], Box) and inferred[1] == Discrete(2)

    # The space has the mode first, so the columns must be matched by their names.
    space = Dict([("mode", Discrete(2)), ("amount", Box(0, 20, (1,)))])
    agent = PrototypeLSPI(
        observation_space=env.observation_space, action_space=space, gamma=GAMMA, seed=0
    ).fit(data)
    assert env.cost(lambda x: agent.predict(x)[0]) < 1.15 * env.cost(env.best_policy())

    def rule(stock):
        return {"mode": (stock[..., 0] < 5).astype(int), "amount": 0 * stock + 10}

    # The true cost ends after 50 steps, where the discount leaves 8% of it.
    estimate = agent.policy_value(rule, np.linspace(0, 15, 8)[:, None]).mean()
    assert -estimate == pytest.approx(env.cost(rule) / 0.92, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("plant", [Climate, Gearbox, Ordering])
def test_modes_and_amounts_come_near_the_best_policy(plant):
    env = plant()
    best = env.cost(env.best_policy())

    def ratio(seed):
        agent = PrototypeLSPI(plant(), gamma=GAMMA, seed=seed).learn(3000)
        return env.cost(lambda states: agent.predict(states)[0]) / best

    assert_median(ratio, lambda found: found < 1.1)
