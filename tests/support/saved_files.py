"""The files that earlier formats saved, their answers, and ways to alter a saved file."""

import functools
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from protorefine.agents.checkpoint.format_1 import neighbours

SAVED = Path(__file__).parents[1] / "saved"
FORMAT_1 = SAVED / "format_1"
AGENTS = sorted(path.stem for path in FORMAT_1.glob("*.zip"))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, contents, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def change_record(path, change):
    contents = members(path)
    record = json.loads(contents["agent.json"])
    change(record)
    rewrite(path, {**contents, "agent.json": json.dumps(record)})


def put_array(path, name, array):
    """Add or replace an array, and record its shape."""
    np.save(content := io.BytesIO(), array)
    rewrite(path, {**members(path), f"{name}.npy": content.getvalue()})
    change_record(path, lambda record: record["arrays"].update({name: array.shape}))


def with_another_cache(path):
    """Make a file's cache one of another version, with arrays that this release does not know."""
    change_record(path, lambda record: record["progress"].update(cache_version=-1))
    change_record(path, lambda record: record["arrays"].pop("cache/goal_examples"))
    put_array(path, "cache/model", np.array("unheard of"))
    put_array(path, "cache/model/unheard of/weights", np.full((2, 3), np.nan))
    return path


def agent_path(name: str) -> Path:
    return FORMAT_1 / f"{name}.zip"


@functools.cache
def expected_answers(name: str) -> dict[str, np.ndarray]:
    """What the released agent answered at `observations`, some seen and some far from all.

    Compare with these inside `released_trees()`, and do not change them: they are shared.

    Always: actions, q_values, features, action_grid, relevance, explain_distances,
    explain_novelty, explain_prototypes (flat), steps, n_samples, the names of the `branches`
    that the agent takes, and its flat spaces (low, high, categorical, n_actions, action_dims).
    Compare actions only at the rows flagged `decided`: elsewhere the best two tie, to rounding.

    With finite actions: masks, masked_actions.

    Once fitted: embeddings; model_observations, model_values, model_policy, model_prototypes,
    model_rewards, model_allowed and model_expected_probe (P · `probe`) of the fitted model;
    step_rewards, step_novelty, step_risks and step_expected_probe under flat `step_actions`.

    If no sample is newer than the fit: the policy_value of always taking `fixed_action`.

    Observations, actions and masks are as the public API takes them (for a Dict or Tuple space,
    as flat rows). Each also comes as "flat_...", in the learner's own form.
    """
    with np.load(FORMAT_1 / f"{name}.npz") as file:
        return dict(file)


def agents_with(answer: str) -> list[str]:
    return [name for name in AGENTS if answer in expected_answers(name)]


@contextmanager
def released_trees() -> Iterator[None]:
    """Cut the fixtures' k-d trees as they were cut when the answers were recorded.

    NumPy breaks ties at a cut differently on other processors. The release's answers then change
    too, since its search is approximate.
    """
    cut = neighbours.cut_into_boxes

    def recorded_cut(columns: np.ndarray, levels: int) -> np.ndarray:
        summary = np.array([*columns.T.shape, np.abs(columns).sum(dtype=float)])
        same = (slots for own, slots in _trees() if (abs(own - summary) <= 1e-6 * own).all())
        return next(same, cut(columns, levels))

    with mock.patch.object(neighbours, "cut_into_boxes", recorded_cut):
        yield


@functools.cache
def _trees() -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        (summary, answers[f"tree_{number}"].astype(np.int64))
        for answers in map(expected_answers, AGENTS)
        for number, summary in enumerate(answers.get("tree_summaries", ()))
    ]
