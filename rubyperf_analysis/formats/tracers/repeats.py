"""Spares the parser a long trace's repeats: calls that differ only in thread, time and duration.

Those three have fixed widths, so lines are compared by a slice, which costs far less than any pattern.

1. Measure the prefix and the duration on one ordinary line, and cut every line at those widths.
2. Hash what lies between. The second half of a split call also takes in the hash of its first half.
3. Check the first call of each hash. If it was cut well so were the others, and one line stands for them all.
4. Add up those lines over the batches, and parse each once.

A line of any other shape stays in its batch. On a trace of 208 MB and 1.2 million calls, this takes the whole command
from 4.4 to 2.5 s of CPU time.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.formats.tracers.peers import LONG_WAIT_NS, MAY_TIE, tie_of
from rubyperf_analysis.formats.tracers.syntax import DURATION, LINE, PREFIX, SUSPENDED, TELLING, THREAD, only_where
from rubyperf_analysis.source.reading import Lines

FEWEST_LINES = 5_000
"""A shorter batch is parsed as quickly as it is searched for repeats."""
_SAMPLE_LINES = 200
_REMEMBERED_CALLS = 50_000
_UNFINISHED = " <unfinished ...>"
_MERGED = pl.Schema({"key": pl.UInt64, "line": pl.String, "calls": pl.Int64, "total_ns": pl.Int64})


@dataclass(frozen=True)
class Split:
    """A batch, less the calls that could be merged."""

    rest: Lines
    with_ties: pl.DataFrame
    """The rest, and the merged calls that tie a descriptor, since their order matters to `Peers`."""
    merged: pl.DataFrame
    """A whole call without its prefix as `line`, with the `calls` that it stands for and their `total_ns`."""

    @classmethod
    def unmerged(cls, batch: Lines) -> "Split":
        return cls(batch, batch.frame, _MERGED.to_frame())


class Repeats:
    """Only for a tracer whose calls do not nest, so that a call's halves are neighbours within their thread."""

    def __init__(self, is_usual: Callable[[pl.DataFrame], pl.Series]) -> None:
        self._is_usual = is_usual
        self._checked = pl.DataFrame(schema={"key": pl.UInt64, "line": pl.String, "tie": pl.UInt64})
        """Only a cache, so batches may pass side by side. It saves a tenth of the time."""

    def split_off(self, batch: Lines) -> Split:
        lines = batch.frame
        if lines.height < FEWEST_LINES:
            return Split.unmerged(batch)
        sample = lines.slice(lines.height // 2, _SAMPLE_LINES)
        examples = sample.filter(self._is_usual(sample) & ~LINE.str.ends_with(SUSPENDED))["line"]
        if examples.is_empty():
            return Split.unmerged(batch)
        prefix, duration = (_matched(pattern, examples[0]) for pattern in (PREFIX, DURATION + "$"))
        calls = _hash_calls(lines["line"], prefix, duration)
        groups = calls.group_by("key").agg(pl.col("row", "entry").first(), calls=pl.len(), total_ns=pl.col("ns").sum())
        checked = self._check(groups, lines["line"], prefix, duration)
        calls = calls.filter(~pl.col("key").is_in(groups.join(checked, on="key", how="anti")["key"].implode()))
        groups = groups.join(checked, on="key")
        stays = pl.repeat(True, lines.height, eager=True).scatter(_rows_of(calls), False)
        with_ties = lines.filter(stays.clone().scatter(_rows_of(_last_ties(calls, groups, stays)), True))
        return Split(Lines(lines.filter(stays), batch.unterminated), with_ties, groups.select(*_MERGED).cast(_MERGED))

    def _check(self, groups: pl.DataFrame, lines: pl.Series, prefix: str, duration: str) -> pl.DataFrame:
        """Return `key`, `line` and `tie` of the groups whose first call was cut well, here or in an earlier batch."""
        known = self._checked
        new = groups.join(known, on="key", how="anti").sort("row")
        lasts, firsts = lines.gather(new["row"]), lines.gather(new["entry"])
        new = new.select("key", line=_join_halves(firsts, lasts, prefix))
        new = new.filter(self._is_usual(lasts.to_frame()), _is_shaped(lasts, prefix, duration), LINE.is_not_null())
        tie = only_where(new["line"].str.contains(MAY_TIE), new["line"], lambda calls: tie_of(calls).hash())
        checked = pl.concat([known, new.with_columns(tie=tie)])
        self._checked = checked.head(_REMEMBERED_CALLS)
        return checked


def add_up(merged: list[pl.DataFrame]) -> pl.DataFrame:
    """One numbered line for each distinct call in the `merged` of several batches."""
    sums = pl.concat(merged).group_by("key").agg(LINE.first(), pl.col("calls", "total_ns").sum())
    return sums.with_row_index("number")


def _matched(pattern: str, line: str) -> str:
    return found[0] if (found := re.search(pattern, line)) else ""


def _rows_of(calls: pl.DataFrame) -> pl.Series:
    return pl.concat([calls["row"], calls["entry"].drop_nulls()])


def _hash_calls(lines: pl.Series, prefix: str, duration: str) -> pl.DataFrame:
    """For each line that seems to return soon: `row`, that of its first half as `entry`, `thread`, `ns` and `key`."""
    thread_bytes = len(_matched(f"^ *{THREAD} *", prefix).rstrip().encode())
    thread = lines.cast(pl.Binary).bin.head(thread_bytes + 1 if thread_bytes else 0).hash()
    body = lines.str.tail(-len(prefix)) if prefix else lines
    body = (body.str.head(-len(duration)) if duration else body).hash()
    suspended = lines.str.ends_with(SUSPENDED)

    # A first half that tells nothing is left out of the key, or the counters in futex(...) would make each call unlike.
    tells = lines.filter(suspended).str.contains(rf"{TELLING}|close\(" if thread_bytes else "")
    first_keys = pl.repeat(None, len(lines), dtype=pl.UInt64, eager=True)
    first_keys.scatter(suspended.arg_true(), body.filter(suspended) // 2 * tells.cast(pl.UInt64) + 1)

    calls = pl.DataFrame({"thread": thread, "body": body}).with_row_index("row")
    calls = calls.with_columns(before=pl.col("row").shift().over("thread")).filter(~suspended)
    seconds = lines.filter(~suspended).str.slice(2 - len(duration), len(duration) - 3) if duration else 0
    first_key = first_keys.gather(calls["before"])
    return calls.select(
        "row",
        "thread",
        entry=pl.when(first_key.is_not_null()).then("before"),
        ns=(pl.lit(seconds).cast(pl.Float64, strict=False) * 1e9).round().cast(pl.Int64, strict=False),
        key=pl.col("body") ^ first_key.fill_null(0),
    ).filter(pl.col("ns") < LONG_WAIT_NS)


def _last_ties(calls: pl.DataFrame, groups: pl.DataFrame, stays: pl.Series) -> pl.DataFrame:
    """Every long wait stays in its batch. So between two lines that stay, only a thread's last like tie matters."""
    tying = groups.select("key", "tie").drop_nulls()
    ties = calls.join(tying, on="key", maintain_order="left")
    staying = pl.lit(stays.arg_true())
    ties = ties.with_columns(
        began=staying.search_sorted(pl.coalesce("entry", "row")), ended=staying.search_sorted(pl.col("row"))
    )
    return ties.unique(["thread", "tie", "began", "ended"], keep="last")


def _join_halves(firsts: pl.Series, lasts: pl.Series, prefix: str) -> pl.Series:
    """Each call as one line without its prefix. Null where a half lacks its other half."""
    first, last = firsts.str.slice(len(prefix)), lasts.str.slice(len(prefix))
    is_resumed = last.str.starts_with("<... ")
    opening, rest = last.str.slice(len("<... ")).str.splitn(" resumed>", 2).struct.unnest()
    belongs = pl.lit(first).str.starts_with(pl.lit(opening + "(")) & is_resumed & first.str.ends_with(_UNFINISHED)
    joined = pl.when(belongs).then(first.str.strip_suffix(_UNFINISHED) + rest)
    return pl.select(joined.when(~is_resumed & first.is_null()).then(last)).to_series()


def _is_shaped(lines: pl.Series, prefix: str, duration: str) -> pl.Series:
    """Whether each line's prefix and duration are as wide as these."""

    def shape(text: str, digit: str) -> str:
        return "".join(digit if re.fullmatch(digit, letter) else f"\\x{{{ord(letter):x}}}" for letter in text)

    ends_alike = lines.str.contains(shape(duration, "[0-9]") + "$") if duration else ~lines.str.contains(DURATION + "$")
    return lines.str.contains(f"^{shape(prefix, '[ 0-9]')}[a-z_<]") & ends_alike
