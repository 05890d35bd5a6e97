"""pyproject.toml declares all that is imported, and nothing that goes unused."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
CORE = PROJECT["dependencies"]
OPTIONAL = [line for extra, lines in EXTRAS.items() if extra != "test" for line in lines]
PACKAGE = ("protorefine", "agents", "envs")
# Functions that take a module's name as text.
IMPORTERS = {"import_module", "find_spec", "importorskip"}

NEEDED_WITHOUT_AN_IMPORT = {
    "psutil": "loky ends a worker's children with it",
    "openpyxl": "pandas reads .xlsx files with it",
    "pygame-ce": "Gymnasium draws with it",
    "build": ".ci/run",
    "import-linter": ".ci/run",
    "mypy": ".ci/run",
    "ruff": ".ci/run",
    "types-pyyaml": "mypy reads it",
    "pytest-xdist": "scripts/test",
    "setuptools": "test_packaging.py builds with it",
}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements} - {"protorefine"}


def modules_in(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                found += [alias.name for alias in node.names]
            case ast.ImportFrom(level=0):
                found.append(node.module)
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function),
                args=[ast.Constant(value=str(module)), *_],
            ) if function in IMPORTERS:
                found.append(module)
    return {module.partition(".")[0] for module in found}


def sources(folder):
    for path in (ROOT / folder).rglob("*.py"):
        yield path.read_text(encoding="utf-8")
    for path in (ROOT / folder).glob("*.md"):
        yield from re.findall(r"^```python\n(.*?)^```", path.read_text("utf-8"), re.S | re.M)


@cache
def imported(*folders):
    """The distributions that the code in these folders imports."""
    modules = set().union(*(modules_in(text) for folder in folders for text in sources(folder)))
    ours = {path.stem for name in ("tests/support", "scripts") for path in (ROOT / name).iterdir()}
    ours |= {"policy", "pid_loop"}  # files that the tutorials write
    foreign = modules - ours - {"protorefine", *sys.stdlib_module_names}
    providers = packages_distributions()
    return {canonicalize_name(providers.get(module, [module])[0]) for module in foreign}


def test_imports_are_found_in_functions_and_as_text():
    source = "import a.b\ndef f():\n from c.d import e\n pytest.importorskip('g.h')\n print('i')"
    assert modules_in(source) == {"a", "c", "g"}


def test_the_package_imports_only_what_users_get():
    assert imported(*PACKAGE) - names(CORE + OPTIONAL) == set()


def test_users_get_only_what_the_package_needs():
    assert names(CORE + OPTIONAL) - imported(*PACKAGE) - NEEDED_WITHOUT_AN_IMPORT.keys() == set()


def test_the_tests_scripts_and_examples_import_only_what_is_declared():
    assert imported("tests", "scripts", "docs") - names(CORE + OPTIONAL + EXTRAS["test"]) == set()


def test_the_test_extra_holds_only_what_is_needed():
    used = imported("tests", "scripts", "docs") | NEEDED_WITHOUT_AN_IMPORT.keys()
    assert names(EXTRAS["test"]) - used == set()


def test_the_test_extra_brings_every_other_extra():
    (own,) = (each for each in map(Requirement, EXTRAS["test"]) if each.name == "protorefine")
    assert own.extras == EXTRAS.keys() - {"test"}


def test_what_users_get_has_a_floor():
    # torch is left to Stable-Baselines3.
    assert names(line for line in CORE + OPTIONAL if ">=" not in line) == {"torch"}
