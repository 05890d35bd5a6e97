"""Which of a file's columns hold what: as the user says, or else as their names show."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from protorefine.data.arrays import MASKS, NAMES

ROLES = NAMES | {
    "episode": ("episode", "episodes", "episode_id", "episode_index", "trajectory"),
    "time": ("time", "timestamp", "datetime", "step", "timestep"),
    "ignore": ("ignore", "note", "notes", "comment", "comments", "info", "infos", "index"),
}
# Plants also call a machine's mode its state, so these count only where no column says "obs".
STATES = {"observations": ("state", "states"), "next_observations": ("next_state", "next_states")}
VECTORS = ("observations", "next_observations", "actions", *MASKS)
UNIT = re.compile(r"(\((?!\d+\))[^()]*\)|(?<=[\s\d])\[(?!\d+\])[^\[\]]*\])\s*$")
WORD = re.compile(r"\d+|[^\W\d_]+")
# Names made only of these words, such as `Date/Time` or `timestamp_ms`, are names of a time.
TIME_WORDS = {"time", "timestamp", "date", "datetime"}
TIME_QUALIFIERS = {"stamp", "utc", "gmt", "local", "unix", "epoch", "elapsed", "sim", "wall"}
TIME_QUALIFIERS |= {"ns", "us", "ms", "s", "sec", "seconds", "min", "minutes", "h", "hours"}
# `action_prob` and its like say how an action was chosen, and are no part of it.
PROBABILITY = re.compile(r"((log ?)?prob(s|ability|abilities)?|log ?p|propensity)( \d+)?")
DONE = ("done", "dones")
THE_REST = "*"

Columns = Mapping[str, str | Sequence[str]]


def squeezed(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\s_\-.\[\]()#'\ufeff]", "", _folded(name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


ROLE_BY_NAME = {
    squeezed(name): role for table in (ROLES, STATES) for role in table for name in table[role]
}
PLAIN = {squeezed(name) for names in NAMES.values() for name in names}


class ColumnError(ValueError):
    """What is wrong with a file's names. The reader adds where they stand."""


class _Name(NamedTuple):
    """`next_obs_speed (m/s)` has the stem `nextobs` and the part `speed`."""

    stem: str
    part: str
    is_next: bool

    @property
    def role(self) -> str | None:
        role = ROLE_BY_NAME.get(self.stem)
        fits = role in VECTORS or not self.part or (role in NAMES and self.numbered)
        return (
            None if not fits or (role == "actions" and PROBABILITY.fullmatch(self.part)) else role
        )

    @property
    def unknown(self) -> bool:
        return not (self.role or self.part in DONE or _follows(self))

    @property
    def numbered(self) -> bool:
        return self.part.isdecimal() and len(self.part) < 10

    @property
    def worded(self) -> bool:
        return bool(self.part) and not self.numbered


TIME = _Name("time", "", is_next=False)


def _parsed(name: str) -> _Name:
    words = WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", UNIT.sub("", name)).casefold())
    if TIME_WORDS.intersection(words) and set(words) <= TIME_WORDS | TIME_QUALIFIERS:
        return TIME
    if "next" in words:  # obs_next_0 and obs_0_next are next_obs_0
        words.insert(0, words.pop(words.index("next")))
    is_next = words[:1] == ["next"]
    for length in (3, 2, 1):
        if (stem := "".join(words[:length])) in ROLE_BY_NAME:
            return _Name(stem, " ".join(words[length:]), stem.startswith("next"))
    return _Name("", " ".join(words[is_next:]), is_next)


def is_numbered(name: str) -> bool:
    """Whether a heading, such as `obs` or `state_2`, gives nothing but a role and a position."""
    parsed = _parsed(name)
    return parsed.role in VECTORS and not parsed.worded and not UNIT.search(name)


def own_part(name: str) -> str:
    """A heading without its role and its unit: `speed` for `obs_speed (m/s)`."""
    parsed = _parsed(name)
    return parsed.part if parsed.role in VECTORS and parsed.part else UNIT.sub("", name)


def _is_plain(name: str) -> bool:
    """Whether the name is like `reward` or `action_mask_0`, or is one that is never passed over."""
    vital = _parsed(name).role in ("observations", "next_observations", "actions", "time")
    return vital or squeezed(name).rstrip("0123456789") in PLAIN


@dataclass(frozen=True)
class Naming:
    """The user's names for each role, and whether the file must hold the rewards.

    With `plain`, rewards, flags and masks come only from columns with the plainest names, so not
    from `reward (EUR)` or `timeout (ms)`, and the columns must make whole transitions.
    """

    given: Mapping[str, Sequence[str]]
    needs_rewards: bool
    plain: bool = False

    @classmethod
    def checked(cls, columns: Columns | None, needs_rewards: bool) -> "Naming":
        if not isinstance(columns, Mapping | None):
            raise ValueError(f"columns must give each role its names, as in {_how('obs')}.")
        given: dict[str, list[str]] = {}
        for key, value in (columns or {}).items():
            if (role := ROLE_BY_NAME.get(squeezed(str(key)))) is None:
                roles = ", ".join(names[0] for names in ROLES.values())
                raise ValueError(f"{key!r} is no role for a column. The roles are {roles}.")
            names = list(value) if isinstance(value, Iterable) else [value]
            if not all(isinstance(name, str) for name in names):
                raise ValueError(f"Give the {key} columns by their names, not {value!r:.80}.")
            given.setdefault(role, []).extend([value] if isinstance(value, str) else names)
        return cls(given, needs_rewards)

    @cached_property
    def _wanted(self) -> tuple[set[str], list[str]]:
        names = [name for names in self.given.values() for name in names if name != THE_REST]
        return set(map(squeezed, names)), [name for name in names if "*" in name]

    def knows(self, name: str) -> bool:
        """Whether a cell with this text could head a column that has a role."""
        names, patterns = self._wanted
        given = squeezed(name) in names or any(_matches(name, each) for each in patterns)
        return given or _parsed(name).role is not None

    def roles(self, names: Sequence[str], dated: Sequence[int] = ()) -> dict[str, list[int]]:
        """The columns of each role that has any, in the order of its values.

        `dated` are the columns whose cells hold dates. They are times unless given another role.
        """
        parsed = [_parsed(name if _is_plain(name) or not self.plain else "") for name in names]
        dated = [column for column in dated if parsed[column].role in (None, "time")]
        named = [column for column in dated if parsed[column].role]
        parsed = [TIME if column in dated else name for column, name in enumerate(parsed)]
        chosen = _chosen(self.given, names, parsed)
        free = sorted(set(range(len(names))).difference(*chosen.values()))
        usual = _usual(free, parsed)
        ignored = usual.get("ignore", []) + chosen.get("ignore", [])
        usual = {role: group for role, group in usual.items() if role not in chosen}
        times = chosen.get("time", usual.get("time", [])) + [c for c in dated if c in free]
        times.sort(key=lambda column: column not in chosen.get("time", named))
        roles = usual | chosen | {"ignore": ignored, "time": list(dict.fromkeys(times))}
        if "observations" in roles and "next_observations" not in chosen:
            candidates = usual.get("next_observations", [])
            if "observations" in chosen:
                candidates = [column for column in free if _follows(parsed[column])]
            roles["next_observations"] = _partners(roles["observations"], candidates, parsed) or (
                usual.get("next_observations", [])
            )
        roles = {role: group for role, group in roles.items() if group}
        self._check_complete(roles, names, free)
        for role in usual:
            if role in NAMES and role != "next_observations":
                _check_usual(role, roles, names, parsed)
        if "next_observations" in roles.keys() - chosen.keys():
            _check_partners(roles, usual, names, parsed)
        return roles

    def _check_complete(
        self, roles: Mapping[str, list[int]], names: Sequence[str], free: list[int]
    ) -> None:
        required = ["observations", "actions", *["rewards"] * self.needs_rewards]
        required += ["next_observations", "terminated"] * self.plain
        if missing := [ROLES[role][0] for role in required if role not in roles]:
            remedy = f"Say which columns hold what, as in {_how(missing[0])}"
            if "reward" in missing:
                remedy += ". A function can give the rewards: reward= (--reward MODULE:FUNCTION)"
            raise ColumnError(f"lacks {', '.join(missing)}. {_contents(names)} {remedy}.")
        done = [names[column] for column in free if squeezed(names[column]) in DONE]
        if done and "terminated" not in roles:
            raise ColumnError(
                f"has {done[0]!r}, which can mean a true end or a time limit. Say which, with "
                f"{_how('terminated', done[0])} or the same for truncated."
            )


def left_out(names: Sequence[str], roles: Mapping[str, list[int]]) -> list[str]:
    """A warning, if there are any such names."""
    if not names:
        return []
    warning = f"left out {_listed(names)}. Give each a role, as in {_how('obs', names[0])}, "
    warning += "or the role ignore."
    if not roles.keys() & {"next_observations", "episode", "terminated", "truncated"}:
        warning += " No column is known to mark where episodes end."
    return [warning]


def _listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.80}" for name in names[:most]) + more or "no names"


def _contents(names: Sequence[str]) -> str:
    garbled = any("\\x" in name or "\0" in name for name in names)
    return f"It has {_listed(names)}." + " Save the file as CSV UTF-8." * garbled


def _how(role: str, name: str = "NAME") -> str:
    return f"columns={{{role!r}: [{name!r:.80}]}} (--columns {role}:NAME)"


def _matches(name: str, pattern: str) -> bool:
    # Only * is special, since units stand in brackets.
    return fnmatchcase(_folded(name), re.sub(r"[\[?]", r"[\g<0>]", _folded(pattern)))


def _chosen(
    given: Mapping[str, Sequence[str]], names: Sequence[str], parsed: list[_Name]
) -> dict[str, list[int]]:
    """The columns that the user named. Names go before patterns, and patterns before a lone *."""
    exact, loose = defaultdict(list), defaultdict(list)
    for column, name in enumerate(names):
        exact[name].append(column)
        loose[squeezed(name)].append(column)
    entries = [(role, entry) for role in given for entry in given[role]]
    found: dict[tuple[str, str], list[int]] = {}
    taken: set[int] = set()
    for role, entry in sorted(entries, key=lambda pair: ("*" in pair[1], -len(pair[1]))):
        group = exact.get(entry.strip()) or loose.get(squeezed(entry), [])
        if len(group) > 1:
            raise ColumnError(f"has {len(group)} columns named {entry!r}. Rename all but one.")
        if not group and "*" in entry:
            group = [c for c, name in enumerate(names) if name and _matches(name, entry)]
            group = [c for c in group if c not in taken]
        if entry == THE_REST:
            group = [c for c in group if parsed[c].role == role or parsed[c].unknown]
        elif not group and role != "ignore":
            raise ColumnError(f"lacks {entry!r}, given for {role}. {_contents(names)}")
        found[role, entry] = group
        taken.update(group)
    return {
        role: list(dict.fromkeys(column for entry in given[role] for column in found[role, entry]))
        for role in given
    }


def _usual(free: list[int], parsed: list[_Name]) -> dict[str, list[int]]:
    """The columns that their names place: numbered ones in order, then others as they stand."""
    states = {squeezed(name) for names in STATES.values() for name in names}
    if any(parsed[c].role == "observations" and parsed[c].stem not in states for c in free):
        free = [column for column in free if parsed[column].stem not in states]
    roles: dict[str, list[int]] = {}
    for column in sorted(free, key=lambda c: int(parsed[c].part) if parsed[c].numbered else 10**9):
        if role := parsed[column].role:
            roles.setdefault(role, []).append(column)
    return roles


def _follows(name: _Name) -> bool:
    return name.is_next and (not name.stem or name.role == "next_observations")


def _partners(before: list[int], candidates: list[int], parsed: list[_Name]) -> list[int]:
    """The next observation of each column, if each has its own."""
    by_part = {parsed[column].part: column for column in candidates}
    partners = [by_part[part] for column in before if (part := parsed[column].part) in by_part]
    return partners if len(set(partners)) == len(before) else []


def _check_usual(
    role: str, roles: Mapping[str, list[int]], names: Sequence[str], parsed: list[_Name]
) -> None:
    group = roles[role]
    _check_numbering(group, names, parsed)
    worded = [names[column] for column in group if parsed[column].worded]
    # action_prob beside action is no action, but obs_speed with a next_obs_speed is observed.
    paired = role == "observations" and "next_observations" in roles
    if 0 < len(worded) < len(group) and not paired:
        short = ROLES[role][0]
        raise ColumnError(
            f"has {_listed(worded)}, which may or may not be part of the {short}. Name all its "
            f"columns, as in {_how(short, worded[0])}, or give the others the role ignore."
        )


def _check_numbering(group: list[int], names: Sequence[str], parsed: list[_Name]) -> None:
    parts = [parsed[column] for column in group]
    numbers = [int(name.part or -1) for name in parts if not name.worded]
    in_order = numbers in ([-1], list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    if not in_order or len({name.part for name in parts}) < len(parts):
        raise ColumnError(
            f"has {_listed([names[column] for column in group])}, which repeat a name or skip a "
            "number. Keep one of each, numbered 0, 1, 2, …"
        )


def _check_partners(
    roles: Mapping[str, list[int]],
    usual: Mapping[str, list[int]],
    names: Sequence[str],
    parsed: list[_Name],
) -> None:
    before, after = roles["observations"], roles["next_observations"]
    if "observations" in usual:
        after = usual["next_observations"]
        _check_numbering(after, names, parsed)
    parts = [{parsed[column].part for column in side} for side in (before, after)]
    lone = [column for column in before + after if parsed[column].part not in parts[0] & parts[1]]
    # Numbers alone may start at 0 on one side and at 1 on the other.
    if len(before) != len(after) or any(parsed[column].worded for column in lone):
        raise ColumnError(
            f"has {len(before)} obs columns and {len(after)} next_obs columns, with no partner "
            f"for {_listed([names[column] for column in lone])}. Name them alike, say which is "
            f"which, as in {_how('next_obs')}, or give those the role ignore."
        )
