"""All three files with Dict and Tuple actions, and beside a baseline, over steps with a memory."""

import runpy
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from agent_envs import Sampled
from c_programs import BAD_BASELINE, BAD_OBSERVATION, STRICT, hostile, output_of, stepped
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space

from protorefine import PrototypeLSPI
from protorefine.agents.export.files import ExportedPolicy
from protorefine.agents.spaces.parts import ActionParts
from protorefine.data.arrays import take

PLANE = Box(-1, 1, (2,))
VALVES = Box(np.float32([0, 990, -1]), np.float32([100, 1010, 1]))
CHOICES = Dict(gear=Discrete(3, start=-1), lamps=MultiBinary(2))
MIXED = Dict(
    flow=Box(0, 5, (2,)),
    mode=Tuple([Discrete(3, start=4), MultiBinary(1)]),
    pwm=Box(0, 255, (1,), int),
)
# Observations, actions and, for a policy beside a baseline, `max_deviation`.
CASES = {
    "choices": (PLANE, CHOICES),
    "modes": (PLANE, MIXED),
    "Boxes": (Discrete(9), Tuple([Box(-2, 2, (1, 2)), Box(0, 1, (1,), float)])),
    "band": (PLANE, VALVES, [0.3, 0.7, 0]),
    "band with modes": (PLANE, MIXED, [0.1, 9, 3]),
    "finite baseline": (Discrete(4), MultiDiscrete([2, 3], start=[5, -1]), 0.5),
}
SUFFIXES = ".c", ".onnx", ".py"
pytestmark = pytest.mark.usefixtures("short_plans")


class Sweep:
    """A baseline with a state. Its actions cover the space, and amounts go past their limits."""

    def __init__(self, space):
        self.parts = ActionParts(space)
        self.reset()

    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += 1 + 7 * float(np.sum(observation))
        low, high = self.parts.low, self.parts.high
        values = low + (high - low) * (0.5 + 0.55 * np.sin(self.total + np.arange(len(low))))
        values = np.where(self.parts.whole, values.round().clip(low, high), values)
        return take(self.parts.assemble(values.astype(np.float32)[None]), 0)


class Case:
    def __init__(self, observation_space, action_space, most=None):
        self.spaces, self.parts = (observation_space, action_space), ActionParts(action_space)
        self.most, self.baseline = most, most and Sweep(action_space)
        beside = {"baseline": self.baseline, "max_deviation": most}
        model = "counts" if isinstance(action_space, MultiDiscrete) else "kernel"
        settings = {"seed": 0, "memory": 1, "n_prototypes": 8, "model": model}
        agent = PrototypeLSPI(Sampled(*self.spaces), **settings, **beside)
        self.agent, self.finite = agent.learn(40), self.parts.whole.all()
        self.batches = batch_space(observation_space, 50)

    def policy(self, follows=False):
        """Random rewards show no gain on a baseline, so the policy is told to lead."""
        policy = self.agent.linear_policy()
        policy._band = policy._band and replace(policy._band, follows=follows)
        return policy


@pytest.fixture(scope="module")
def trained():
    return {}


@pytest.fixture
def case(name, trained, monkeypatch):
    monkeypatch.setenv("CC", " ".join(STRICT))
    if name not in trained:
        trained[name] = Case(*CASES[name])
    trained[name].batches.seed(0)
    return trained[name]


def assert_plays_alike(case, policy, path):
    """Over three steps, of which the last starts some episodes anew."""
    policy.export(path, action_masks=case.finite)
    exported, ours, theirs = ExportedPolicy(path, *case.spaces, case.baseline), None, None
    rng, parts = np.random.default_rng(0), case.parts
    allowed = np.where(parts.boxed & parts.whole, 1, 1e-4 * (parts.high - parts.low))
    for starts in (np.ones(50, bool), np.zeros(50, bool), rng.random(50) < 0.5):
        given = {"episode_start": starts}
        if case.finite:
            flags = rng.random((50, int(np.prod(parts.high - parts.low + 1))))
            given["action_masks"] = flags >= np.median(flags, axis=1, keepdims=True)
        found, ours = exported.predict(seen := case.batches.sample(), ours, **given)
        expected, theirs = policy.predict(seen, theirs, **given)
        gaps = np.abs(parts.flatten(found) - parts.flatten(expected))
        assert (gaps <= allowed).all() and (gaps >= 1).mean() < 0.01
    assert policy.memory_length == 1 and len(np.unique(parts.flatten(expected), axis=0)) > 2


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", CASES)
def test_each_file_gives_the_policys_actions(case, suffix, tmp_path):
    assert_plays_alike(case, case.policy(), path := tmp_path / f"policy{suffix}")
    if suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ["band", "finite baseline"])
def test_a_policy_that_has_shown_no_gain_follows_its_baseline(case, suffix, tmp_path):
    following, seen = case.policy(follows=True), case.batches.sample()
    assert not np.array_equal(following.predict(seen)[0], case.policy().predict(seen)[0])
    assert_plays_alike(case, following, tmp_path / f"policy{suffix}")


@pytest.mark.parametrize("name", ["band"])
def test_no_file_leaves_the_band_even_by_rounding(case, tmp_path):
    """The baseline's actions are float64s, and the observations push to the band's very edge."""
    rng, policy = np.random.default_rng(0), case.policy()
    policy._linear = policy._linear._replace(confined=False)
    seen = rng.normal(0, 100, (2000, 2)).astype(np.float32)
    given = rng.uniform(VALVES.low, VALVES.high, (2000, 3))
    given[:, 2] = given[:, 2].astype(np.float32)  # This axis may not move at all.
    for suffix in SUFFIXES:
        policy.export(tmp_path / f"policy{suffix}")
    inputs = {"observation": hostile(seen), "baseline_action": given.astype(np.float32)}
    for actions in (
        runpy.run_path(tmp_path / "policy.py")["predict"](seen, baseline_action=given),
        onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)[0],
        stepped(tmp_path / "policy.c", hostile(seen), given, fast_math=True)[0],
    ):
        for baseline in (given, given.astype(np.float32)):
            farthest = np.abs(actions.astype(float) - baseline).max(axis=0)
            assert (farthest <= case.most).all() and (farthest >= 0.999 * np.array(case.most)).all()
        assert ((actions >= VALVES.low) & (actions <= VALVES.high)).all()


@pytest.mark.parametrize("name", ["band with modes", "finite baseline"])
def test_c_falls_back_on_the_baseline_and_survives_a_bad_one(case, tmp_path):
    case.policy().export(source := tmp_path / "policy.c")
    parts, actions = case.parts, batch_space(case.spaces[1], 400)
    actions.seed(0)
    given = hostile(parts.flatten(actions.sample()), seed=1)
    seen = hostile(np.tile(case.batches.sample().reshape(50, -1), (8, 1)))
    found, faults = stepped(source, seen, given)
    assert ((found >= parts.low) & (found <= parts.high)).all()
    assert (found == found.round())[:, parts.whole].all()
    nearest = np.where(parts.whole, given.round(), given).clip(parts.low, parts.high)
    unusable = (~np.isfinite(given) | ~parts.boxed & (nearest != given)).any(axis=1)
    assert np.array_equal(faults & BAD_BASELINE > 0, unusable) and unusable.any()
    assert (blind := faults == BAD_OBSERVATION).any() and (found == nearest)[blind].all()
    assert (found != nearest)[faults == 0].any()
    assert "void policy_predict" not in source.with_suffix(".h").read_text()


@pytest.mark.parametrize("name", ["choices", "modes", "band with modes"])
def test_python_takes_and_gives_the_environments_own_structure(case, tmp_path):
    (policy := case.policy(follows=True)).export(tmp_path / "policy.py")
    predict, seen = runpy.run_path(tmp_path / "policy.py")["predict"], case.batches.sample()
    for given in (seen, seen[0]):
        expected = policy.predict(given)[0]
        found = predict(given, **({"baseline_action": expected} if case.most else {}))
        assert data_equivalence(found, dict(expected))
    assert found in case.spaces[1]


@pytest.mark.parametrize("name", ["choices"])
def test_masks_for_parts_in_python_and_c(case, tmp_path):
    for suffix in (".c", ".py"):
        case.policy().export(tmp_path / f"policy{suffix}")
    mask = {"gear": np.int8([1, 0, 1]), "lamps": np.int8([1, 2])}
    seen = case.batches.sample()
    found = runpy.run_path(tmp_path / "policy.py")["predict"](seen, mask)
    assert data_equivalence(found, dict(case.policy().predict(seen, action_masks=mask)[0]))
    assert found["gear"].all() and found["lamps"][:, 0].all()
    program = """
    #include <stdio.h>
    #include "policy.h"
    int main(void) {
        const unsigned char flags[] = {1, 0, 1, 0, 1, 1, 1};
        unsigned char mask[POLICY_ACTION_COUNT];
        policy_join_masks(flags, mask);
        return !fwrite(mask, sizeof mask, 1, stdout);
    }"""
    joint = np.kron(np.kron([1, 0, 1], [0, 1]), [1, 1])
    assert list(output_of(program, [tmp_path / "policy.c"])) == joint.tolist()


@pytest.mark.parametrize(
    ("name", "given", "error", "message"),
    [
        ("band", {}, TypeError, "baseline_action"),
        ("band", {"baseline_action": [1, 2]}, ValueError, r"baseline_action has shape \[2\]"),
        ("band", {"baseline_action": [1, np.nan, 0]}, ValueError, "has nan"),
        ("band", {"baseline_action": np.zeros((2, 3))}, ValueError, "Got 2 .* for 1 observation"),
        ("finite baseline", {"baseline_action": [5, 2]}, ValueError, "has 2.0, which no action"),
    ],
)
def test_python_names_a_bad_baseline(case, given, error, message, tmp_path):
    case.policy().export(tmp_path / "policy.py")
    with pytest.raises(error, match=message):
        runpy.run_path(tmp_path / "policy.py")["predict"](case.batches.sample()[0], **given)
