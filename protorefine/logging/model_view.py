"""A fitted model as plain arrays, and its export to TensorBoard's projector."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAX_STATES_SHOWN = 2000
MAX_PROTOTYPES_SHOWN = 256
MAX_PROJECTOR_COORDINATES = 12


def coordinate_names(count: int, names: Sequence[str] | None) -> list[str]:
    """One single-line label for each coordinate; by default those of the CSV columns."""
    if names is None:
        return [f"obs_{index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"Got {len(names)} names for {count} coordinates; give one for each.")
    return [" ".join(str(name).split()) for name in names]


@dataclass(frozen=True)
class ModelView:
    """A policy at S states."""

    observations: np.ndarray  # (S, d)
    values: np.ndarray  # (S,)
    policy: np.ndarray  # (S,) each action's index, its first mode's, or its first axis
    features: np.ndarray  # (S, K), largest at the prototype; K may be 0
    prototypes: np.ndarray  # (K,) states
    relevance: np.ndarray  # (d,)
    names: Sequence[str] | None = None

    @property
    def labels(self) -> list[str]:
        return coordinate_names(len(self.relevance), self.names)

    def shown_states(self) -> np.ndarray:
        """The prototypes and an evenly spaced subset of the other states."""
        count = len(self.observations)
        spread = np.linspace(0, count - 1, min(count, MAX_STATES_SHOWN)).round()
        return np.union1d(spread, self.prototypes).astype(int)

    def ranked_coordinates(self) -> np.ndarray:
        """Coordinates by decreasing relevance. Ties go to the one with more distinct values."""
        ordered = np.sort(self.observations[self.shown_states()], axis=0)
        changes = (ordered[1:] != ordered[:-1]).sum(axis=0)
        return np.lexsort((-changes, -self.relevance * (changes > 0)))


def write_projector(view: ModelView, folder: Path) -> None:
    """Each state's prototype features, with columns by which to colour and label them."""
    states = view.shown_states()
    features = view.features[states]
    columns = [
        ("value", view.values[states]),
        ("action", view.policy[states]),
        ("nearest_prototype", features.argmax(axis=1)),
        ("is_prototype", np.isin(states, view.prototypes)),
    ]
    own, labels = dict(columns), view.labels
    for index in np.sort(view.ranked_coordinates()[:MAX_PROJECTOR_COORDINATES]):
        name = f"{labels[index]} (observed)" if labels[index] in own else labels[index]
        columns.append((name, view.observations[states, index]))
    names, values = zip(*columns, strict=True)
    np.savetxt(folder / "tensors.tsv", features, "%.6g", "\t")
    metadata, header = np.column_stack(values), "\t".join(names)
    np.savetxt(
        folder / "metadata.tsv",
        metadata,
        "%.5g",
        "\t",
        header=header,
        comments="",
        encoding="utf-8",
    )
    (folder / "projector_config.pbtxt").write_text(
        "embeddings {\n"
        '  tensor_name: "prototype_features"\n'
        '  tensor_path: "tensors.tsv"\n'
        '  metadata_path: "metadata.tsv"\n'
        "}\n"
    )
