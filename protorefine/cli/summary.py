"""The lines with which commands close."""

import sys

from protorefine.agents.runner.evaluation import Evaluation


def score(result: Evaluation) -> str:
    episodes = len(result.returns)
    digits = ".2f" if abs(result.returns).max() >= 1 else ".3g"
    return (
        f"{result.mean:{digits}} +/- {result.std:{digits}} "
        f"over {episodes} episode{'s' * (episodes != 1)}"
    )


def warn_of_cap(result: Evaluation) -> None:
    if result.cap_message:
        print(f"{result.cap_message} Set the cap with --max-episode-steps.", file=sys.stderr)


def print_findings(findings: list[str]) -> None:
    for sentence in findings:
        print(f"Warning: {sentence}")


def print_rows(rows: dict[str, object]) -> None:
    width = max(map(len, rows)) + 1
    for name, value in rows.items():
        print(f"{name + ':':<{width}} {value}")
