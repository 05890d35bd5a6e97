"""The Jinja templates of the files that are text."""

from collections.abc import Callable
from importlib import resources
from typing import Any

import jinja2

from protorefine import __version__


def filled(name: str, filters: dict[str, Callable[..., str]], /, **values: Any) -> str:
    jinja = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters |= filters
    template = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return jinja.from_string(template).render(version=__version__, **values)
