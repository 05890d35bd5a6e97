"""Which of a log's values the user has declared to be labels, whose order means nothing."""

from collections.abc import Mapping, Sequence

import numpy as np

from protorefine.data.arrays import NAMES, Batch, leaves
from protorefine.data.columns import squeezed


def label_flags(
    labels: str | Sequence[str],
    fields: Mapping[str, Batch],
    headings: Mapping[str, list[str]],
    observation_names: Sequence[str] | None,
) -> dict[str, np.ndarray]:
    """For each field, flags of the values that `labels` name, in the order of `side_by_side`."""
    given = [labels] if isinstance(labels, str) else list(labels)
    wanted = {squeezed(str(name)) for name in given}
    known: set[str] = set()
    flags, shown = {}, []
    for field, batch in fields.items():
        paths = [path for path, array in leaves(batch) for _ in range(array[0].size)]
        own = headings.get(field) or [
            next((key for key in path if isinstance(key, str)), f"{NAMES[field][0]}_{index}")
            for index, path in enumerate(paths)
        ]
        names = [{squeezed(name) for name in (*NAMES[field], heading)} for heading in own]
        if field == "observations" and observation_names:
            own = list(observation_names)
            names = [each | {squeezed(name)} for each, name in zip(names, own, strict=True)]
        flags[field] = np.array([bool(wanted & each) for each in names])
        known.update(*names)
        shown += [NAMES[field][0], *own]
    if unknown := [name for name in given if squeezed(str(name)) not in known]:
        choices = list(dict.fromkeys(shown))
        raise ValueError(f"{unknown[0]!r} is given as labels, but is none of {choices!r:.400}.")
    return flags
