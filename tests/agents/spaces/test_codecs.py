import json
import tempfile

import gymnasium as gym
import numpy as np
import pytest
from agent_envs import Sampled, assert_same_samples
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from protorefine import PrototypeLSPI
from protorefine.agents.spaces.actions import action_codec, given_masks
from protorefine.agents.spaces.json import space_from_json, space_to_json
from protorefine.agents.spaces.observations import ObservationCodec

BLACKJACK = Tuple([Discrete(32), Discrete(11), Discrete(2)])
pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")  # a Box of shape ()
LARGEST = np.finfo(np.float32).max

shapes = st.sampled_from([(), (1,), (2,), (3,), (2, 2)])
discretes = st.builds(Discrete, st.integers(1, 6), start=st.integers(-3, 3))
multi_discretes = st.sampled_from([[3], [2, 2], [1, 4], [[2, 3], [2, 1]]]).flatmap(
    lambda nvec: st.integers(-2, 2).map(lambda s: MultiDiscrete(nvec, start=np.full_like(nvec, s)))
)
multi_binaries = st.sampled_from([1, 2, 3, (2, 2)]).map(MultiBinary)


def boxes(*kinds):
    return st.builds(
        lambda kind, shape: Box(*kind[:2], shape, kind[2]), st.sampled_from(kinds), shapes
    )


bounded = [(-1, 1, np.float32), (0.1, 0.7, np.float32), (-1e6, 3e6, np.float64), (2, 2, np.float32)]
whole = [(0, 255, np.uint8), (-1, 1, np.int64)]
odd = [(-np.inf, np.inf, np.float32), (0, np.inf, np.float64), (0, 1, bool), (-2, 2, np.float16)]
finite = discretes | multi_discretes | multi_binaries
action_spaces = finite | boxes(*bounded, *whole)
observation_spaces = st.recursive(
    finite | boxes(*bounded, *whole, *odd),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from(["b", "a", "x y", 7]), parts, min_size=1).map(Dict)
    ),
    max_leaves=4,
)


def examples(count):
    return settings(
        max_examples=count,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def batch_of(space, items):
    return concatenate(space, items, create_empty_array(space, len(items)))


@examples(60)
@given(observation_spaces, st.integers(1, 4))
def test_observations_survive_flattening_alone_and_in_batches(space, count):
    space.seed(0)
    codec, items = ObservationCodec(space), [space.sample() for _ in range(count)]
    rows, batched = codec.encode(batch_of(space, items))
    assert batched and data_equivalence(codec.decode(rows), batch_of(space, items), exact=True)
    for row, item in zip(rows, items, strict=True):
        alone, batched = codec.encode(item)
        assert not batched and np.array_equal(alone, [row])
        assert data_equivalence(codec.decode(row), item, exact=True)
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


@pytest.mark.usefixtures("short_plans")
@examples(40)
@given(
    observation_spaces,
    action_spaces,
    st.sampled_from([1, 2, 30, 110]),
    st.sampled_from([0, 0.2, 1]),
)
def test_any_spaces_learn_predict_save_and_load(observation_space, action_space, steps, ending):
    env = Sampled(observation_space, action_space, ending)
    agent = PrototypeLSPI(env, seed=0, gamma=0.9, max_states=64).learn(steps)
    seen, data = batch_of(observation_space, env.seen), agent.transitions()
    assert data_equivalence(data.next_observations, seen, exact=True)
    assert np.array_equal(data.actions, env.taken)

    actions, values = agent.predict(seen)[0], agent.q_values(seen)
    assert actions in batch_space(action_space, steps)
    assert agent.predict(env.seen[0])[0] in action_space
    assert values.shape == (steps, len(agent.action_grid)) and (values < np.inf).all()
    assert np.isfinite(agent.q_values(data.observations).max(axis=1)).all()
    assert np.isfinite(agent.features(seen)).all()
    assert agent.relevance.shape == (ObservationCodec(observation_space).size,)
    assert all(found in observation_space for found in agent.explain(env.seen[0]).prototypes)

    with tempfile.TemporaryDirectory() as folder:
        agent.save(f"{folder}/agent")
        loaded = PrototypeLSPI.load(f"{folder}/agent", env)
    assert (loaded.observation_space, loaded.action_space) == (observation_space, action_space)
    assert np.array_equal(loaded.predict(seen)[0], actions)
    assert np.array_equal(loaded.q_values(seen), values)
    assert_same_samples(loaded.transitions(), data)
    assert loaded.learn(3, reset_num_timesteps=False).num_timesteps == steps + 3


def test_three_blackjack_hands_are_not_one_hand():
    codec, hands = ObservationCodec(BLACKJACK), [(14, 10, 0), (4, 2, 1), (1, 1, 1)]
    for batch in (
        hands,
        [list(hand) for hand in hands],
        np.array(hands),
        batch_of(BLACKJACK, hands),
    ):
        rows, batched = codec.encode(batch)
        assert batched and np.array_equal(rows, hands)
    for hand in (hands[0], list(hands[0]), np.array(hands[0])):
        rows, batched = codec.encode(hand)
        assert not batched and np.array_equal(rows, hands[:1])
    with pytest.raises(ValueError, match="as a list"):
        codec.encode(tuple(hands))


def test_bytes_are_cast_and_huge_bounds_mean_none():
    rows = ObservationCodec(Box(0, 255, (1,), np.uint8)).encode(np.uint8([[3], [250]]))[0]
    assert rows[0] - rows[1] == -247
    codec = ObservationCodec(Box(np.float32([-LARGEST, 0]), np.float32([LARGEST, np.inf])))
    assert codec.low.tolist() == [-np.inf, 0] and codec.high.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(-1, 1, (2,)), [0, np.nan], r"obs\[1\] = nan"),
        (Box(-1, 1, (2,)), [[0, 0], [np.inf, 0]], r"Observation 1 of the batch has obs\[0\] = inf"),
        (Box(-1, 1, (2,)), [0, 0, 0], r"shape \(3,\); expected \(2,\)"),
        (Box(-1, 1, (2,)), (np.zeros(2), {}), r"env.reset\(\) gives a pair"),
        (Discrete(4), 4, "from 0 to 3"),
        (Discrete(4), 1.5, "whole number"),
        (Discrete(4), None, "nan"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": 1}, "keys"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": 1, "b": [0, 1]}, "differ in batch size"),
        (BLACKJACK, (14, 10), "tuple of 3"),
    ],
)
def test_bad_observations_are_named(space, observation, message):
    with pytest.raises(ValueError, match=message):
        ObservationCodec(space).encode(observation)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (Box(0, 255, (96, 96, 3), np.uint8), Discrete(2), "27,648 values.*TransformObservation"),
        (MultiBinary(10**12), Discrete(2), "1 to 512"),
        (Tuple([]), Discrete(2), "0 values"),
        (Dict(mission=Text(5)), Discrete(2), r"obs\['mission'\] is a Text.*FilterObservation"),
        (Sequence(Discrete(2)), Discrete(2), "Sequence"),
        (gym.spaces.OneOf([Discrete(2), Discrete(3)]), Discrete(2), "OneOf"),
        (Discrete(2), Discrete(257), "257 joint actions; the limit is 256"),
        (Discrete(2), MultiDiscrete([1000] * 20), "joint actions.*ActionWrapper"),
        (Discrete(2), MultiBinary(10**12), "parts"),
        (Discrete(2), Box(-1, 1, (33,)), "33 parts; the limit is 32"),
        (Discrete(2), Box(0, np.inf, (1,)), "finite bounds"),
        (Discrete(2), Box(-LARGEST, LARGEST, (1,)), "finite bounds"),
        (Discrete(2), Tuple([Discrete(2), Text(3)]), r"action\[1\] is a Text"),
    ],
)
def test_unsupported_spaces_are_refused_with_a_way_out(observation_space, action_space, message):
    with pytest.raises(ValueError, match=message):
        PrototypeLSPI(observation_space=observation_space, action_space=action_space)


def test_minigrid_is_refused_raw_and_learns_under_the_wrapper_named():
    from minigrid.wrappers import ImgObsWrapper

    env = gym.make("MiniGrid-Empty-5x5-v0")
    with pytest.raises(ValueError, match="ImgObsWrapper"):
        PrototypeLSPI(env)
    assert PrototypeLSPI(ImgObsWrapper(env), seed=0).learn(20).relevance.shape == (147,)


@examples(40)
@given(action_spaces)
def test_actions_survive_flattening(space):
    space.seed(0)
    codec, actions = action_codec(space), np.array([space.sample() for _ in range(8)])
    decoded = codec.decode(codec.encode(actions))
    assert np.allclose(decoded, actions)
    assert all(action in space for action in iterate(batch_space(space, 8), decoded))


def test_box_actions_reach_their_bounds():
    codec = action_codec(Box(np.float32([0.1, -5]), np.float32([0.7, 1])))
    assert np.array_equal(codec.decode(np.array([[-1.0, 1]])), np.float32([[0.1, 1]]))
    with pytest.raises(ValueError, match="index 1"):
        codec.encode([[0.5, 0], [0.8, 0]])


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (Discrete(3, start=5), np.int8([0, 1, 1]), [6, 7]),
        (Discrete(3), (False, True, False), [1]),
        (MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [[1, 0], [1, 2]]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [[1, 0], [1, 2]]),
        (MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], [[0, 0], [1, 2]]),
        (MultiDiscrete([2, 2]), [1, 0, 1, 1], [[0, 0], [0, 1]]),
        (MultiBinary(3), np.int8([1, 2, 0]), [[1, 0, 0], [1, 1, 0]]),
        (MultiBinary(3), [False, True, True, True, True, False], [[1, 0, 0], [1, 1, 0]]),
    ],
)
def test_every_form_of_mask_allows_the_same_actions(space, mask, allowed):
    codec = action_codec(space)
    joint = given_masks(codec, mask, 1)
    assert codec.decode(np.flatnonzero(joint)[:, None]).tolist() == allowed
    assert np.array_equal(given_masks(codec, mask, 2), joint[[0, 0]])
    assert np.array_equal(given_masks(codec, [mask, mask], 2), joint[[0, 0]])
    assert np.array_equal(codec.joint_masks(codec.written_masks(joint)), joint)


@pytest.mark.parametrize(
    ("space", "masks", "message"),
    [
        (Discrete(3), [1, 0], "needs 3 entries, not 2"),
        (Discrete(3), [[1, 0, 0], [0, 0, 0]], "index 1 allows no action"),
        (Discrete(3), np.ones((3, 3)), "3 action masks for 2 observations"),
        (Box(-1, 1, (1,)), [1], "finitely many"),
    ],
)
def test_bad_masks_are_refused(space, masks, message):
    with pytest.raises(ValueError, match=message):
        given_masks(action_codec(space), masks, 2)
