"""What the findings on profiles share: whether one can be judged, and which of the application's code is behind it."""

import polars as pl

from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell
from rubyperf_analysis.kinds.base import Summary

MIN_SAMPLES = 100
"""With fewer, a share of 20% is uncertain by 8 points either way."""
ABRIDGED = CannotTell("the text lists too few of the frames")
HIDDEN = CannotTell("too much of it is unlisted or has no symbols")
CPU_CAPTURE = '`StackProf.run(mode: :cpu, raw: true, out: "cpu.dump") { ... }` around the same work'

_RUBY_FILE = r"\.(?:rb|ru|rake|erb|haml|slim|jbuilder|builder)$"
_LIBRARY_FILE = r"/gems/|/lib/ruby/|/rubygems|/vendor/|/vendor_ruby/|^gem:|^rubylib:|^<"
IS_RUBY_FILE = pl.col("file").str.contains(_RUBY_FILE).fill_null(False)
IS_OWN = IS_RUBY_FILE & ~pl.col("file").str.contains(_LIBRARY_FILE).fill_null(True)
_MOST_CALLERS = 30
_C_FUNCTION = " [c function]"
NAME = pl.col("name").str.strip_suffix(_C_FUNCTION)
"""Without the mark that rbspy adds."""
IS_MARKED_NATIVE = pl.col("name").str.ends_with(_C_FUNCTION)


def check_samples(summary: Summary, fewest: int = MIN_SAMPLES) -> CannotTell | None:
    """Why nothing can be concluded from this profile, if so."""
    samples = kinds.profile.count_samples(summary)
    if not summary.tables["totals"]["weight"].item() or (samples is not None and samples < fewest):
        return CannotTell(f"it has fewer than {fewest} samples")
    if kinds.profile.describe_idling(summary):
        return CannotTell("it is of an idle thread, and not of the one that does the work")
    return None


def check_timed(summary: Summary) -> CannotTell | None:
    return (
        check_samples(summary)
        if kinds.profile.is_of_time(summary)
        else CannotTell(f"it samples {summary.basis}, not time")
    )


def self_share(summary: Summary, test: pl.Expr) -> float:
    weight = summary.tables["frames"].filter(test)["self_weight"].sum()
    return float(weight / summary.tables["totals"]["weight"].item())


def unlisted_share(summary: Summary) -> float:
    """What a text report leaves out of its rows."""
    return 1 - self_share(summary, pl.lit(True)) if summary.tables["totals"]["abridged"].item() else 0.0


def largest_unlisted_share(summary: Summary) -> float:
    """Whether a report is sorted by self or by total cost, no frame that it leaves out exceeds its least total."""
    least = summary.tables["frames"].select(pl.coalesce("total_weight", "self_weight").min()).item() or 0
    return min(unlisted_share(summary), float(least / summary.tables["totals"]["weight"].item()))


def hidden_share(summary: Summary) -> float:
    """What a text report leaves out, and what Ruby spends in functions whose symbols are missing."""
    is_stripped = (pl.col("name") == "[unknown]") & pl.col("file").fill_null("ruby").str.contains("ruby")
    return self_share(summary, is_stripped) + unlisted_share(summary)


def list_running_frames(summary: Summary) -> pl.DataFrame:
    """`name`, `file`, `self_samples` and `self_weight`; where states are known, only of threads that were running."""
    frames, stacks = summary.tables["frames"], summary.tables.get("stacks")
    if stacks is None or not knows_states(summary):
        return frames.select("name", "file", "self_samples", "self_weight")
    leaves = stacks.filter(state="running").group_by(frame=pl.col("stack").list.last())
    own = leaves.agg(self_samples=pl.col("samples").sum(), self_weight=pl.col("weight").sum()).drop_nulls("frame")
    return frames.select("name", "file")[own["frame"]].hstack(own.drop("frame"))


def sum_running_weight(summary: Summary, frames: pl.DataFrame) -> int | CannotTell:
    """The whole that the running frames are shares of."""
    if not knows_states(summary):
        return int(summary.tables["totals"]["weight"].item())
    if frames["self_samples"].sum() < MIN_SAMPLES:
        return CannotTell(f"it has fewer than {MIN_SAMPLES} samples of running threads")
    return int(frames["self_weight"].sum())


def name_whole(summary: Summary) -> str:
    return "the running threads' samples" if knows_states(summary) else "the profile"


def knows_states(summary: Summary) -> bool:
    return "stacks" in summary.tables and summary.tables["stacks"]["state"].is_not_null().any()


def describe_portion(portion: "kinds.profile.Portion", of: str = "the profile") -> str:
    samples = f" ({units.counted(portion.samples, 'sample')})" if portion.samples else ""
    return f"{'' if portion.exact else 'At least '}{units.percent(portion.share)} of {of}{samples}"


def describe_own_caller(summary: Summary, test: pl.Expr, *, leaf: bool) -> str:
    """A sentence, after a space, on the application's innermost frame above those that pass `test`. Empty if none."""
    frames = summary.tables["frames"]
    if frames.filter(IS_OWN).is_empty():
        return ""
    return (
        _describe_from_stacks(summary, test, leaf=leaf)
        if "stacks" in summary.tables
        else _describe_from_calls(summary, test)
    )


def _describe_from_stacks(summary: Summary, test: pl.Expr, *, leaf: bool) -> str:
    long = kinds.profile.unroll_stacks(summary, through=test).with_row_index("place")
    is_match = test.fill_null(False) & pl.col("is_leaf") if leaf else test.fill_null(False)
    long = long.filter(pl.col("place") <= pl.col("place").filter(is_match).max().over("row"))
    whole = long.unique("row")["weight"].sum()
    own = long.filter(IS_OWN & ~test.fill_null(False)).unique("row", keep="last")
    inside = long.filter(IS_OWN & is_match).unique("row", keep="last")
    said = ""
    for rows in (inside, own):
        ranked = rows.group_by("name", "file", "line").agg(pl.col("weight").sum())
        if ranked.is_empty() or not whole:
            continue
        name, file, line, weight = ranked.sort(-pl.col("weight"), "name", "file", "line").row(0)
        place = f"{file}:{line}" if line else _guess_place(summary, name, file, weight)
        part = "All" if weight == whole else units.percent(weight / whole)
        where = f"is in {place}" if rows is inside else f"comes from the application's {name} ({place})"
        said += f" {part} of that {where}."
    return said


def _describe_from_calls(summary: Summary, test: pl.Expr) -> str:
    """Without stacks, follow the heaviest caller at each step."""
    found = summary.tables["frames"].filter(test).sort("self_weight", descending=True, nulls_last=True)
    if found.is_empty() or "edges" not in summary.tables:
        return ""
    name, file, weight = found.select("name", "file", "self_weight").row(0)
    said = f" It is in {_guess_place(summary, name, file, weight)}." if found.select(IS_OWN).item(0, 0) else ""
    seen = [name]
    while len(seen) < _MOST_CALLERS:
        above = kinds.profile.rank_callers(summary, name, file).filter(~pl.col("name").is_in(seen))
        if above.is_empty():
            break
        name, file = above.select("name", "file").row(0)
        if above.select(IS_OWN).item(0, 0):
            place = _guess_place(summary, name, file, weight)
            return f"{said} Its heaviest callers lead to the application's {name} ({place})."
        seen.append(name)
    return said


def _guess_place(summary: Summary, name: str, file: str, weight: int) -> str:
    """Of the frame's lines that are heavy enough to hold `weight`, the lightest is the innermost."""
    if "lines" not in summary.tables:
        return file
    least = weight / summary.tables["totals"]["weight"].item() / 2
    lines = kinds.profile.rank_lines(summary, name, file).filter(pl.col("total_share") >= least)
    numbers = lines.sort("total_share", -pl.col("line"))["line"]
    return f"{file}, probably line {numbers[0]}" if numbers.len() else file
