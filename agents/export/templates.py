"""The Jinja templates of the files that are text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import Any

import jinja2

from protorefine import __version__


@dataclass(frozen=True)
class Template:
    """A file of this folder, which is compiled when it is first filled."""

    file: str
    filters: Mapping[str, Callable[..., str]]

    def filled(self, **values: Any) -> str:
        return self._compiled.render(version=__version__, **values)

    @cached_property
    def _compiled(self) -> jinja2.Template:
        jinja = jinja2.Environment(
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            undefined=jinja2.StrictUndefined,
        )
        jinja.filters |= self.filters
        source = resources.files(__package__).joinpath(self.file).read_text(encoding="utf-8")
        return jinja.from_string(source)
