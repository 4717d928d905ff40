"""Spares the parser a long trace's repeats: calls that differ only in thread, time and duration.

Those three have fixed widths, so lines are compared by a slice, which costs far less than any pattern.

1. Measure the prefix and the duration on one ordinary line, and cut every line at those widths.
2. Hash what lies between. The second half of a split call also takes in the hash of its first half.
3. Check the first call of each hash. If it was cut well so were the others, and one line stands for them all.
4. Add up those lines over the batches, and parse each once.

A line of any other shape is left to the parser. On a trace of 208 MB and 1.2 million calls, this takes the whole
command from 4.4 to 1.8 s of CPU time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.formats.tracers import syntax
from rubyperf_analysis.formats.tracers.peers import CHANGES_DESCRIPTOR, LONG_WAIT_NS, hash_descriptor_change
from rubyperf_analysis.formats.tracers.syntax import DURATION, LINE, PREFIX, SUSPENDED, map_where
from rubyperf_analysis.source.ahead import map_in_threads
from rubyperf_analysis.source.reading import Lines

FEWEST_LINES = 5_000
"""A shorter batch is parsed as quickly as it is searched for repeats."""
HELD_LINES = 100_000
"""What is left of the batches waits until there are this many lines, since the parser takes 18 ms for even one."""
_SAMPLE_LINES = 200
_REMEMBERED_CALLS = 50_000
_COPIED_LINE = LINE + ""
"""A line that is only a view would keep its whole batch in memory."""
_TRANSFER = r'^(?:(?:read|write|recvfrom|sendto)\([0-9]+, |<\.\.\. (?:read|recvfrom) resumed>)"'
_TRANSFER_NAME_CHARS = 10
"""This much of a line that matches _TRANSFER tells which call it is."""
_REPEATS = pl.Schema({"line": pl.String, "calls": pl.Int64, "total_ns": pl.Int64})


@dataclass(frozen=True)
class Batch:
    rest: Lines
    """The lines that no row of `repeats` stands for."""
    for_peers: pl.DataFrame
    """The rest, and the repeats that open, connect or close a descriptor, since their order matters to `Peers`."""
    repeats: pl.DataFrame
    """A whole call without its prefix as `line`, with the `calls` that it stands for and their `total_ns`."""

    @classmethod
    def unmerged(cls, lines: Lines) -> "Batch":
        return cls(lines, lines.frame, _REPEATS.to_frame())


def merge_repeats(batches: Iterator[Lines], is_usual: Callable[[pl.DataFrame], pl.Series]) -> Iterator[Batch]:
    """Only for a tracer whose calls do not nest, so that a call's halves are neighbours within their thread."""
    held: list[Batch] = []
    for batch in map_in_threads(_Merger(is_usual).merge, batches):
        if held and (batch.rest.unterminated or sum(len(b.for_peers) + len(b.repeats) for b in held) > HELD_LINES):
            yield _join_batches(held)
            held = []
        held.append(batch)
    if held:
        yield _join_batches(held)


def _join_batches(batches: list[Batch]) -> Batch:
    rest = Lines(pl.concat(batch.rest.frame for batch in batches), batches[-1].rest.unterminated)
    repeats = pl.concat(batch.repeats for batch in batches)
    sums = repeats.group_by("line").sum()
    return Batch(rest, pl.concat(batch.for_peers for batch in batches), sums.with_row_index("number"))


class _Merger:
    def __init__(self, is_usual: Callable[[pl.DataFrame], pl.Series]) -> None:
        self._is_usual = is_usual
        self._checked = pl.DataFrame(schema={"key": pl.UInt64, "line": pl.String, "change": pl.UInt64})
        """Only a cache, so batches may pass side by side. It saves a tenth of the time."""

    def merge(self, batch: Lines) -> Batch:
        if batch.frame.height < FEWEST_LINES:
            return Batch.unmerged(batch)
        lines = batch.frame.rechunk()  # rows are then gathered four times as fast
        sample = lines.slice(lines.height // 2, _SAMPLE_LINES)
        examples = sample.filter(self._is_usual(sample) & ~LINE.str.ends_with(SUSPENDED))["line"]
        if examples.is_empty():
            return Batch.unmerged(batch)
        prefix, duration = (_find(pattern, examples[0]) for pattern in (PREFIX, DURATION + "$"))
        calls = _hash_calls(lines["line"], prefix, duration)
        groups = calls.group_by("key").agg(pl.col("row", "entry").first(), calls=pl.len(), total_ns=pl.col("ns").sum())
        repeats = self._keep_well_cut(groups, lines["line"], prefix, duration)
        if repeats.height < groups.height:
            calls = calls.filter(~pl.col("key").is_in(groups.join(repeats, on="key", how="anti")["key"].implode()))
        rest = pl.ones(lines.height, pl.Int8, eager=True).scatter(_list_rows(calls), 0).cast(pl.Boolean).arg_true()
        for_peers = pl.concat([rest, _list_rows(_keep_last_changes(calls, repeats, rest))]).unique().sort()
        rest_lines = Lines(lines[rest].with_columns(_COPIED_LINE), batch.unterminated)
        return Batch(rest_lines, lines[for_peers].with_columns(_COPIED_LINE), repeats.select(*_REPEATS).cast(_REPEATS))

    def _keep_well_cut(self, groups: pl.DataFrame, lines: pl.Series, prefix: str, duration: str) -> pl.DataFrame:
        """Add `line` and `change` to the groups whose first call was cut well, and drop the others."""
        known = self._checked  # read once: another batch may add the same keys meanwhile
        groups = groups.join(known, on="key", how="left")
        new = groups.filter(LINE.is_null()).sort("row")
        lasts, firsts = lines.gather(new["row"]), lines.gather(new["entry"])
        new = new.with_columns(line=_join_halves(firsts, lasts, prefix))
        new = new.filter(self._is_usual(lasts.to_frame()), _has_widths(lasts, prefix, duration), LINE.is_not_null())
        changes = map_where(new["line"].str.contains(CHANGES_DESCRIPTOR), new["line"], hash_descriptor_change)
        new = new.with_columns(_COPIED_LINE, change=changes)
        self._checked = pl.concat([known, new[known.columns]]).head(_REMEMBERED_CALLS)
        return pl.concat([groups.drop_nulls("line"), new])


def _find(pattern: str, line: str) -> str:
    return found[0] if (found := re.search(pattern, line)) else ""


def _list_rows(calls: pl.DataFrame) -> pl.Series:
    return pl.concat([calls["row"], calls["entry"].drop_nulls()])


def _hash_calls(lines: pl.Series, prefix: str, duration: str) -> pl.DataFrame:
    """For each line that seems to return soon: `row`, that of its first half as `entry`, `thread`, `ns` and `key`."""
    thread_bytes = len(_find(f"^ *{syntax.THREAD} *", prefix).rstrip().encode())
    thread = lines.cast(pl.Binary).bin.head(thread_bytes + 1 if thread_bytes else 0).hash()
    calls = thread.to_frame("thread").with_row_index("row").with_columns(before=pl.col("row").shift().over("thread"))
    is_first = lines.str.ends_with(SUSPENDED)
    calls, firsts, lasts = calls.filter(~is_first), lines.filter(is_first), lines.filter(~is_first)

    # A first half without details is left out of the key, or the counters in futex(...) would make each call unlike.
    has_details = firsts.str.contains(rf"{syntax.HAS_DETAILS}|close\(" if thread_bytes else "")
    first_keys = is_first.cast(pl.UInt64).scatter(
        is_first.arg_true().filter(has_details), _hash_bodies(firsts.filter(has_details).str.slice(len(prefix))) | 1
    )
    first_key = first_keys.gather(calls["before"]).fill_null(0)
    body = lasts.str.slice(len(prefix))
    seconds = lasts.str.slice(2 - len(duration), len(duration) - 3) if duration else 0
    return calls.select(
        "row",
        "thread",
        entry=pl.when(first_key > 0).then("before"),
        ns=(pl.lit(seconds).cast(pl.Float64, strict=False) * 1e9).round().cast(pl.Int64, strict=False),
        key=_hash_bodies(body.str.head(-len(duration)) if duration else body) ^ first_key,
    ).filter(pl.col("ns") < LONG_WAIT_NS)


def _hash_bodies(bodies: pl.Series) -> pl.Series:
    """Reads and writes that succeed hash alike whatever their data, which leaves a server a sixth of the groups."""
    rows = bodies.str.contains(_TRANSFER).arg_true()
    transfers = bodies.gather(rows)
    is_plain = transfers.str.contains(r"\) += [0-9]+$| \.\.\.>$") & ~transfers.str.contains(CHANGES_DESCRIPTOR)
    names = transfers.filter(is_plain).str.head(_TRANSFER_NAME_CHARS)
    return bodies.hash().scatter(rows.filter(is_plain), names.hash())


def _keep_last_changes(calls: pl.DataFrame, repeats: pl.DataFrame, rest: pl.Series) -> pl.DataFrame:
    """Every long wait is among the rest. So between two of those rows, only a thread's last like change matters."""
    changes = calls.join(repeats["key", "change"].drop_nulls(), on="key", maintain_order="left")
    began, ended = (pl.lit(rest).search_sorted(row) for row in (pl.coalesce("entry", "row"), pl.col("row")))
    return changes.filter(pl.struct("thread", "change", began=began, ended=ended).hash().is_last_distinct())


def _join_halves(firsts: pl.Series, lasts: pl.Series, prefix: str) -> pl.Series:
    """Each call as one line without its prefix. Null where a half lacks its other half."""
    halves = pl.DataFrame({"first": firsts.str.slice(len(prefix)), "last": lasts.str.slice(len(prefix))})
    first, last = pl.col("first"), pl.col("last")
    is_resumed, name = last.str.starts_with("<... "), last.str.split_exact(" ", 1).struct[1]
    belongs = is_resumed & first.str.starts_with(name + "(") & first.str.ends_with(syntax.UNFINISHED)
    return halves.select(pl.when(belongs).then(first + last).when(~is_resumed & first.is_null()).then(last)).to_series()


def _has_widths(lines: pl.Series, prefix: str, duration: str) -> pl.Series:
    """Whether each line's prefix and duration are as wide as these."""

    def shape(text: str, digit: str) -> str:
        return "".join(digit if re.fullmatch(digit, letter) else f"\\x{{{ord(letter):x}}}" for letter in text)

    ends_alike = lines.str.contains(shape(duration, "[0-9]") + "$") if duration else ~lines.str.contains(DURATION + "$")
    return lines.str.contains(f"^{shape(prefix, '[ 0-9]')}[a-z_<]") & ends_alike
