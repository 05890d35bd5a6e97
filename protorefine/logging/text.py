"""Text for TensorBoard, which reads Markdown. It is indented as code, so that it stays text."""

from collections.abc import Mapping
from typing import Any


def settings_text(values: Mapping[str, Any]) -> str:
    width = max(map(len, values), default=0)
    return _as_code("\n".join(f"{name:<{width}}  {value}" for name, value in values.items()))


def _as_code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
