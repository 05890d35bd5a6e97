"""What a comparison writes for its readers: HTML, Markdown, CSV and one picture."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from protorefine.experiments.compare import figures, tables
from protorefine.experiments.compare.holding import Goal
from protorefine.experiments.compare.statistics import Series
from protorefine.experiments.compare.store import REPORTS
from protorefine.experiments.page import render
from protorefine.experiments.table import Table, escape_markdown

Tasks = Mapping[str, Sequence[Series]]


class Section(NamedTuple):
    title: str
    table: Table
    description: str = ""
    rivals: Sequence[Series] = ()  # if it is about one task


def write_reports(tasks: Tasks, folder: Path) -> None:
    runs = [run for rivals in tasks.values() for series in rivals for run in series.runs]
    runs_csv, curves_csv, summary, report, overview = (folder / name for name in REPORTS)
    tables.run_table(runs).write_csv(runs_csv)
    tables.curve_table(runs).write_csv(curves_csv)
    sections, colours = _sections(tasks), figures.choose_colours(tasks)
    summary.write_text("\n".join(map(_markdown, sections)), encoding="utf-8")
    draw = partial(figures.task_figure, colours=colours)
    page = render("compare/page.html", sections=sections, draw=draw, as_json=json.dumps)
    report.write_text(page, encoding="utf-8")
    figures.overview_figure(tasks, colours).savefig(overview, dpi=100)


def console_summary(tasks: Tasks) -> str:
    blocks = []
    for env, rivals in tasks.items():
        table = tables.summary_table(rivals).without("Settings", "Budget")
        heading = f"{env}. {tables.describe_task(rivals)}"
        # Two tables, to fit a terminal.
        blocks.append(f"{heading}\n{table.without(*tables.MEETING, *tables.HOLDING).text()}")
        if rivals[0].job.task.target is not None:
            blocks.append(table.without(*tables.ENDING).text())
    if any(series.is_baseline for rivals in tasks.values() for series in rivals):
        headlines = (tables.headline_table(tasks, goal) for goal in get_args(Goal))
        blocks += [one.without("Algorithm", "Stays solved").text() for one in headlines if one.rows]
    return "".join(f"\n{block}\n" for block in blocks)


def _sections(tasks: Tasks) -> list[Section]:
    sections = [
        Section("Against the best baseline", tables.headline_table(tasks, "meet")),
        Section("Holding the target", tables.headline_table(tasks, "hold")),
        *(
            Section(env, tables.summary_table(rivals), tables.describe_task(rivals), rivals)
            for env, rivals in tasks.items()
        ),
        Section("Probability of improvement", tables.improvement_table(tasks)),
        Section("Machines", tables.machine_table(tasks)),
    ]
    return [section for section in sections if section.table.rows]


def _markdown(section: Section) -> str:
    heading, description = f"## {escape_markdown(section.title)}", section.description
    blocks = heading, escape_markdown(description), "\n".join(section.table.markdown_lines())
    return "\n\n".join(filter(None, blocks)) + "\n"
