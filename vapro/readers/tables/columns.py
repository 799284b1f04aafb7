"""An event table's headers and cells, however they were written."""

from __future__ import annotations

import contextlib
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

from ...errors import InputError
from ..reader import MAX_RANKS
from .kind_column import kinds_from_names
from .times import Given, Times
from .totals import names_of_sums, unlabelled_sum

UNITS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "usecs", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
SPENT = ("cpu", "runqueue", "system", "throttled", "steal", "gc")
TIMED = re.compile(rf"(duration|time|start|end|{'|'.join(SPENT)})(?:_?time)?(?:_in)?_?(\w*)")
STEP_TIME = re.compile(r"(?:step|iter|iteration)_?(?:time|duration)(?:_in)?_?(\w*)")
TIMES = ("start", "end", "duration", "time", "step_time")
COUNTS = (
    *("major_faults", "minor_faults", "voluntary_switches", "involuntary_switches"),
    *("cache_misses", "l2_misses", "l1_misses", "tlb_misses", "branch_misses"),
    *("instructions", "cycles", "frontend_stalls", "backend_stalls"),
)
NUMBERS = ("rank", "step", "work", "count", "peer", "root", "group_size", *COUNTS)
TEXTS = ("name", "kind", "host", "role", "group", "op", "tag", "request", "thread", "path")
ALIASES = {"page_faults": "minor_faults", "llc_misses": "cache_misses", "file": "path"}
WHOLE_NUMBERS = ("rank", "step", "count", "peer", "root", "group_size")
WHOLE_FLOAT = re.compile(r"-?\d+\.0")
# So many decimals do not all have three digits by chance, if zeros at the end are left off.
FEW_NUMBERS = 5
MISSING = ("", "na", "n/a", "nan", "null", "none", "<na>", "nat", "#n/a", "-")


def meaning(header: object) -> tuple[str, float] | None:
    """The column that a header names, and for a time, its unit in seconds."""
    text = unicodedata.normalize("NFKC", str(header)).lower()
    name = re.sub(r"[\W_]+", "_", text).strip("_")
    if re.fullmatch(r"\W*work *[(\[].*", text):
        name = "work"
    name = ALIASES.get(name, name)
    if name in NUMBERS or name in TEXTS:
        return name, 1.0
    if (match := STEP_TIME.fullmatch(name)) and match[1] in UNITS:
        return "step_time", UNITS[match[1]]
    match = TIMED.fullmatch(name)
    # A bare `cpu` is a core's number, and a bare `system` a machine's name.
    return (
        (match[1], UNITS[match[2]]) if match and match[2] in UNITS and name not in SPENT else None
    )


def _pairs(columns: Mapping[str, str]) -> dict[str, str]:
    """Our name for each of the user's headers."""
    for name, header in columns.items():
        if not meaning(name):
            remedy = (
                f"write {header}={name}" if meaning(header) else "use a name such as duration_ms"
            )
            raise InputError(f"{name!r} is not a column of an event table; {remedy}")
    return {str(header).strip().lower(): name for name, header in columns.items()}


def mapped(header: object, columns: Mapping[str, str]) -> str:
    return _pairs(columns).get(str(header).strip().lower(), str(header))


def known_columns(headers: Iterable[object], columns: Mapping[str, str]) -> set[str]:
    return {known[0] for each in headers if (known := meaning(mapped(each, columns)))}


def _names_unit(header: object) -> bool:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", str(header)).lower())
    return bool(words) and words[-1] in UNITS


def renamed(frame: pd.DataFrame, columns: Mapping[str, str], cells: Cells) -> pd.DataFrame:
    pairs, headers = _pairs(columns), [str(each).strip().lower() for each in frame.columns]
    if absent := set(pairs) - set(headers):
        raise InputError(f"{cells.source}: it has no column {min(absent)!r}; check its header")
    # A mapped column takes the place of one that has the name already.
    taken = {known[0] for name in pairs.values() if (known := meaning(name))}
    kept = [n for n, h in enumerate(headers) if h in pairs or (meaning(h) or ("",))[0] not in taken]
    return frame.iloc[:, kept].rename(columns=lambda header: mapped(header, columns))


def has_times(names: set[str]) -> bool:
    return bool({"duration", "time", "step_time"} & names) or {"start", "end"} <= names


def _pointed(text: pd.Series[str]) -> Array:
    """Which cells are numbers with a point. Dates and times of day have points too."""
    return np.asarray(text.str.fullmatch(r"\s*[-+]?[\d.]*\.\d*([eE][-+]?\d+)?\s*"), bool)


def _grouped(text: pd.Series[str]) -> Array:
    return np.asarray(text.str.fullmatch(r"\s*[-+]?[1-9]\d{0,2}(\.\d{3})+\s*"), bool)


def _shows_groups(text: pd.Series[str], is_likely: bool) -> bool:
    """Whether the points part thousands. Each of them has three digits after it."""
    pointed = text[_pointed(text)].str.strip()
    if pointed.str.contains(r"\..*\.").any():
        return True
    plain = pd.to_numeric(text[~_pointed(text)], errors="coerce").abs()
    if not plain.between(1, 999).any() or (plain > 999).any():
        return False
    if pointed.str.endswith("0").any():  # no program writes 2 beside 1.210
        return True
    is_whole = (meaning(text.name) or ("",))[0] in WHOLE_NUMBERS
    return is_likely and len(pointed) >= (1 if is_whole else FEW_NUMBERS)


class Cells:
    """Turns one table's columns into numbers. Its index says where a row is, for messages."""

    def __init__(self, source: str, place: str, decimal: str | None = None) -> None:
        self.source, self.place, self.decimal = source, place, decimal
        self.prefers_commas = decimal == ","
        self.warnings: list[str] = []
        # What the first rows showed, for a table that is read in batches:
        self.day_first: bool | None = None
        self.points_group = False  # 1.215 is a thousand and more
        self.units: dict[str, float] = {}  # of the times whose headers name none
        self.meaning_of_time = ""  # of the column `time`
        self.role_of_clock = ""  # start, end or neither, if `time` is one beside step times
        self.names_of_sums: list[str] | None = None
        # With either of these, a row cannot be read without those before it.
        self.has_times_of_day = self.has_differences = False

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def refuse(self, column: pd.Series[Any], bad: Array, problem: str) -> InputError:
        row = int(np.argmax(bad))
        value = "empty" if pd.isna(column.iloc[row]) else repr(str(column.iloc[row])[:60])
        where = f"{self.place} {column.index[row]}"
        return InputError(f"{self.source}: {column.name} is {value} in {where}; {problem}")

    def _points_group(self, texts: list[pd.Series[str]]) -> bool:
        """Whether points part thousands, in a table that has no commas in its numbers."""
        if any((_pointed(each.iloc[:100]) & ~_grouped(each.iloc[:100])).any() for each in texts):
            return False
        texts = [each for each in texts if _pointed(each).any()]
        if any((_pointed(each) & ~_grouped(each)).any() for each in texts):
            return False
        if any(_shows_groups(each, self.prefers_commas) for each in texts):
            return True
        for text in texts if self.prefers_commas else ():
            name, unit = meaning(text.name) or ("", 1.0)
            if name in TIMES and unit < 1:
                problem = (
                    "the point may mark decimals or thousands, so save the column as whole "
                    "numbers without separators"
                )
                raise self.refuse(text, _pointed(text), problem)
            if name in TIMES:
                self.warn(
                    f"The points in `{text.name}` were read as decimal points, not as thousands "
                    "separators."
                )
        return False

    def learn_decimal(self, columns: list[pd.Series[Any]]) -> None:
        """Whether commas or points are the decimal marks, from numbers that can be only one."""
        texts = [c.dropna().astype(str) for c in columns if not pd.api.types.is_numeric_dtype(c)]
        if not any(each.str.contains(",", regex=False).any() for each in texts):
            self.points_group = self.points_group or self._points_group(texts)
            self.decimal = "," if self.points_group else "."
            return
        for mark, other in ((",", r"\."), (".", ",")):
            own = re.escape(mark)
            grouped = rf"\s*[-+]?[1-9]\d{{0,2}}({own}\d{{3}})+\s*"
            decimal = rf"\s*[-+]?(\d|[ '\u00a0\u202f]|{other})*{own}\d+([eE][-+]?\d+)?\s*"
            if any((t.str.fullmatch(decimal) & ~t.str.fullmatch(grouped)).any() for t in texts):
                self.decimal = mark
                return
        with_commas = (each for each in texts if each.str.contains(",", regex=False).any())
        if any(_shows_groups(each.str.replace(",", "."), False) for each in with_commas):
            self.decimal = "."

    def learn_dates(self, frame: pd.DataFrame) -> None:
        """Whether days come before months, for a table that is then read in batches."""
        for _, column in frame.iloc[:: max(len(frame) // 100, 1)].items():
            text = column.dropna().astype(str)
            if len(text) and re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d+\D+\d+:", text.iloc[0]):
                self.day_first = _is_day_first(text)
                return

    def _plain(self, column: pd.Series[Any]) -> pd.Series[Any]:
        text = column.astype("string").str.strip().str.removeprefix("'")
        return text.mask(text.str.lower().isin(MISSING))

    def _parsed(self, text: pd.Series[Any]) -> Array:
        if self.decimal is None and (doubt := text.str.fullmatch(r"[-+]?\d+,\d{3}")).any():
            problem = (
                "the comma may mark decimals or thousands, so save the table with decimal points"
            )
            raise self.refuse(text, doubt.fillna(False).to_numpy(bool), problem)
        groups = "." if self.decimal == "," else ","
        text = text.str.normalize("NFKC").str.replace("\u2212", "-")
        grouped = text.str.match(rf"[-+]?[1-9]\d{{0,2}}([{groups} '\u00a0\u202f]\d{{3}})+(\D|$)")
        text = text.mask(
            grouped.fillna(False), text.str.replace(f"[{groups} '\u00a0\u202f]", "", regex=True)
        )
        if self.decimal == ",":
            text = text.str.replace(",", ".")
        return np.asarray(pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan))

    def numbers(self, column: pd.Series[Any], *, required: bool = False) -> Array:
        values = None
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
            values = column.to_numpy(float)
            if column.dtype.kind != "f" or np.isfinite(values).all():
                return np.asarray(values)
        if pd.api.types.is_numeric_dtype(column) or self.decimal != ",":
            with contextlib.suppress(TypeError, ValueError):
                values = column.astype(float).to_numpy()
                given = ~np.isnan(values)
        if values is None:
            text = self._plain(column)
            values, given = self._parsed(text), text.notna().to_numpy()
        if (bad := ~np.isfinite(values) & (required | given)).any():
            raise self.refuse(column, bad, "it must be a number")
        return np.asarray(values)

    def times(self, column: pd.Series[Any], unit: float, *, required: bool) -> Array:
        """Seconds, or datetime64 for dates."""
        if column.dtype.kind in "fiu":
            seconds = self.numbers(column, required=required)
            return seconds if unit == 1 else seconds * unit
        if column.dtype.kind not in "mM":
            text = self._plain(column.dropna().iloc[:20]).dropna()
            if not len(text) or not re.search(r"\d:\d\d|\d{4}-\d\d-|\d ?[mnuµ]?s$", text.iloc[0]):
                return self.numbers(column, required=required) * unit
            text = self._plain(column).str.replace(r"(:\d\d),", r"\1.", regex=True)
            if re.search(r"\d[-/.]\d+[-/.]\d|[A-Za-z]{3}.* \d{4}\b", text.dropna().iloc[0]):
                parsed: pd.Series[Any] = _dates(text, self.day_first)
            elif re.search(r"(?i)\d ?[ap]m$", text.dropna().iloc[0]):
                moments = _loose_dates(text, False)
                parsed = moments - moments.dt.normalize()
            else:
                parsed = pd.to_timedelta(text.astype(object), errors="coerce")
            if (bad := parsed.isna() & (required | text.notna())).any():
                raise self.refuse(
                    column, bad.to_numpy(bool), "it must be a time in the same format as the others"
                )
            column = parsed
        if required and column.isna().any():
            raise self.refuse(column, column.isna().to_numpy(), "it must be a time")
        if column.dtype.kind == "m":
            return np.asarray(column.to_numpy() / np.timedelta64(1, "s"), float)
        return np.asarray(pd.to_datetime(column, utc=True).dt.tz_localize(None), "datetime64[ns]")


def _loose_dates(text: pd.Series[Any], day_first: bool) -> pd.Series[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pd.to_datetime(text, utc=True, errors="coerce", format="mixed", dayfirst=day_first)


def _is_day_first(text: pd.Series[Any]) -> bool:
    """The order that makes the shorter run is the right one."""
    usual = "." in text.dropna().iloc[0][:6]
    dates = {first: _loose_dates(text, first) for first in (usual, not usual)}
    return min(dates, key=lambda first: dates[first].max() - dates[first].min())


def _dates(text: pd.Series[Any], day_first: bool | None) -> pd.Series[Any]:
    found = pd.to_datetime(text, utc=True, errors="coerce", format="ISO8601")
    if found.notna().any():
        return found
    return _loose_dates(text, _is_day_first(text) if day_first is None else day_first)


def _texts(column: pd.Series[Any]) -> Any:
    """1 and 1.0 are the same tag."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, values = pd.factorize(column)
    names = [str(each).strip() for each in values.tolist()]
    names = [name[:-2] if WHOLE_FLOAT.fullmatch(name) else name for name in names]
    again, unique = pd.factorize(np.array([*names, ""], object))
    if len(unique) <= len(names) or codes.min(initial=0) < 0:
        codes = again[codes]
    return pd.Categorical.from_codes(codes, pd.Index(unique, dtype=object))


def _known(frame: pd.DataFrame, cells: Cells) -> dict[str, Given]:
    """The columns that are read, under their plain names."""
    meanings = [meaning(header) for header in frame.columns]
    names = {known[0] for known in meanings if known}
    if not has_times(names):
        headers = ", ".join(map(str, frame.columns[:12]))
        raise InputError(
            f"{cells.source}: there are no times among its columns ({headers}); add a column "
            "`duration`, or the columns `start` and `end`, in s, ms, us or ns"
        )
    unused = ("time", "step_time") if has_times(names - {"time", "step_time"}) else ()
    found: dict[str, Given] = {}
    for position, known in enumerate(meanings):
        if not known or known[0] in unused:
            continue
        name, unit = known
        if name in found and not (name == "step_time" and "time" in names):
            raise InputError(f"{cells.source}: two columns give the {name}; remove one of them")
        column = frame.iloc[:, position]
        found.setdefault(name, Given(column, unit, unit != 1 or _names_unit(column.name)))
    return found


def _add_kinds(columns: dict[str, Any], cells: Cells) -> None:
    if "kind" in columns or "name" not in columns:
        return
    if (kinds := kinds_from_names(columns["name"])) is not None:
        columns["kind"] = kinds
        cells.warn(
            "Rows with names such as allreduce, barrier, send or recv were read as communication. "
            "To say otherwise, add a column `kind`."
        )


def _without_sums(columns: dict[str, Any], cells: Cells) -> pd.DataFrame:
    if cells.names_of_sums is None:
        cells.names_of_sums = names_of_sums(columns)
    is_sum = unlabelled_sum(columns)
    if is_sum.any():
        cells.warn("A row that holds the total of all the others was left out.")
    for name in cells.names_of_sums:
        cells.warn(f"The rows named {name!r} hold the total of the others, and were left out.")
        is_sum |= columns["name"] == name
    table = pd.DataFrame(columns, copy=False)
    is_left_out = is_sum | np.isnan(columns["duration"])
    return table[~is_left_out].reset_index(drop=True) if is_left_out.any() else table


def tidy(frame: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """The known columns under their plain names: numbers, seconds or dates, and text."""
    if frame.shape[1] and frame.iloc[:, 0].isna().any():
        frame = frame.dropna(how="all")
    found = _known(frame, cells)
    cells.learn_decimal([each.cells for name, each in found.items() if name not in TEXTS])
    columns: dict[str, Any] = {}
    for name, given in found.items():
        if name in TEXTS:
            columns[name] = _texts(given.cells)
        elif name in NUMBERS:
            columns[name] = cells.numbers(given.cells, required=name == "rank")
        elif name != "step_time" or "time" not in found:
            columns[name] = cells.times(given.cells, given.unit, required=name not in SPENT)
            if columns[name].dtype.kind == "M" and name in SPENT:
                is_given = given.cells.notna().to_numpy()
                raise cells.refuse(given.cells, is_given, "it must be a length of time")
    _add_kinds(columns, cells)
    rank = columns.get("rank", np.zeros(0))
    if (bad := (rank != np.floor(rank)) | (rank < 0) | (rank >= MAX_RANKS)).any():
        raise cells.refuse(found["rank"].cells, bad, "ranks must be whole numbers from 0")
    Times(columns, found, cells).settle()
    return _without_sums(columns, cells)
