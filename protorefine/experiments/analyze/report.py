"""An analysis as a self-contained HTML page, as JSON, and as arrays."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from protorefine.experiments.analyze import pictures
from protorefine.experiments.analyze.measures import Analysis, Row, measured_error, precision
from protorefine.experiments.analyze.subjects import Subject
from protorefine.experiments.page import render
from protorefine.experiments.table import Table
from protorefine.files import write_atomically
from protorefine.logging.pictures import model_pictures

ESTIMATE_NOTE = (
    "This model was estimated from samples. Every error and bound here holds for the estimated "
    "model only, not for the environment."
)
_LISTED_CLASSES, _LISTED_STATES = 10, 12
_ERRORS = ("policy_loss", "true_error", "certificate", "equation_2")
_HEADINGS = {"equation_2": "Eq. 2", "theorem": "Theorem 3.1", "fit_error": "features' fit"}


def write_report(folder: Path, subject: Subject, analysis: Analysis) -> Path:
    """Write report.html, report.json and report.npz, and return the page's path."""
    texts = {
        "report.html": _page(subject, analysis),
        "report.json": json.dumps(_record(subject, analysis), indent=1),
    }
    for name, text in texts.items():
        with write_atomically(folder / name) as file:
            file.write(text.encode(errors="replace"))
    with write_atomically(folder / "report.npz") as file:
        np.savez(file, **_arrays(analysis))
    return folder / "report.html"


def headline(analysis: Analysis) -> str:
    mdp, values = analysis.mdp, analysis.plain_values
    return (
        f"{mdp.n_states:,} states in {analysis.n_classes:,} bisimulation classes; "
        f"{mdp.n_actions} actions; gamma = {mdp.gamma}. Optimal values run from "
        f"{values.min():.4g} to {values.max():.4g}, with a proved error of at "
        f"most {analysis.solution.error_bound:.2g}."
    )


def _record(subject: Subject, analysis: Analysis) -> dict[str, Any]:

    return {
        "name": subject.name,
        "bounds_hold_for": "the given model" if subject.agent is None else "the estimate only",
        "states": analysis.mdp.n_states,
        "actions": analysis.mdp.n_actions,
        "gamma": analysis.mdp.gamma,
        "classes": analysis.n_classes,
        "error_bound": analysis.solution.error_bound,
        "precision": precision(analysis.mdp, analysis.solution),
        "partitions": analysis.partitions,
        "layers": analysis.layers,
    }


def _arrays(analysis: Analysis) -> dict[str, Any]:
    return {
        "values": analysis.solution.values,
        "policy": analysis.solution.policy,
        "classes": analysis.classes,
        "prototypes": analysis.last_layer.prototypes,
        "features": analysis.last_layer.features,
        **({} if analysis.metric is None else {"metric": analysis.metric}),
    }


def _page(subject: Subject, analysis: Analysis) -> str:
    agent, mdp, solution = subject.agent, analysis.mdp, analysis.solution
    sizes = np.bincount(analysis.classes)
    return render(
        "analyze/page.html",
        subject=subject,
        analysis=analysis,
        headline=headline(analysis),
        estimate_note=ESTIMATE_NOTE,
        precision=precision(mdp, solution),
        agent_error=agent and measured_error(np.append(agent.values, 0), solution, mdp),
        agent_pictures=agent and model_pictures(agent),
        lone_classes=np.sum(sizes == 1),
        classes=_class_table(analysis, sizes),
        partitions=_table(analysis.partitions, "n", "blocks", *_ERRORS, "theorem"),
        layers=_table(analysis.layers, "n", "prototypes", "radius", *_ERRORS, "fit_error"),
        pictures=pictures,
    )


def _class_table(analysis: Analysis, sizes: np.ndarray) -> Table:
    """The largest classes of more than one state."""
    rows = []
    for block in np.argsort(-sizes, kind="stable")[: min(np.sum(sizes > 1), _LISTED_CLASSES)]:
        states = np.flatnonzero(analysis.classes == block)
        listed = ", ".join(map(str, states[:_LISTED_STATES]))
        more = ", …" if len(states) > _LISTED_STATES else ""
        rows.append([block, len(states), analysis.plain_values[states[0]], listed + more])
    return Table(["class", "size", "V*", "states"], rows)


def _table(rows: list[Row], *keys: str) -> Table:
    header = [_HEADINGS.get(key, key.replace("_", " ")) for key in keys]
    return Table(header, [[row[key] for key in keys] for row in rows])
