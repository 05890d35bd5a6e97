"""Text for TensorBoard, which reads Markdown. It is indented as code, so that it stays text."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any


def settings_text(values: Mapping[str, Any]) -> str:
    width = max(map(len, values), default=0)
    return _as_code("\n".join(f"{name:<{width}}  {value}" for name, value in values.items()))


def diagnosis_text(model_kind: str, findings: Sequence[str]) -> str:
    paragraphs = [f"Model in use: {model_kind}.", *(findings or ["Nothing looks wrong."])]
    return _as_code("\n\n".join(textwrap.fill(paragraph, 72) for paragraph in paragraphs))


def _as_code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
