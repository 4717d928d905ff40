"""The sentence that leads a comparison, fit to paste into a postmortem."""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.text import shorten_text
from rubyperf_analysis.comparing.drift import LASTING, Shift
from rubyperf_analysis.comparing.evidence import DRIFT, MISSED, Evidence
from rubyperf_analysis.comparing.intervals import MOST_RUNS
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import (
    CHANGED,
    COUNTS,
    Row,
    Verdict,
    format_interval,
    format_ratio,
    name_metric,
)

TAILS = ("p95_s", "p99_s")
IS_OF_APPLICATION = ~pl.col("overall") & pl.col("metric").str.starts_with("total_")
"""A profile's row for a method of the application, with all that it calls."""
STRIKING = math.log(1.5)
"""A ratio beyond this is news, even where it is not certain."""


MAJOR_COST_SHARE = 0.05
"""Doubt about a row with less of the cost than this does not keep the whole from being `same`."""
_NEAR_LARGEST_CHANGE = 0.6
"""A method that holds this share of the largest change is on the path to its cause."""
_LARGEST_PROMISED_RISE = 4
"""If a rise of over 400% could have gone unnoticed, "no change beyond noise" would mislead."""
_ROWS_SEARCHED = 2000
"""A sentence names only a leading row, and turning all rows into dicts would be slow."""
_LONGEST_NAME = 120
"""A statement can run to thousands of characters."""


def describe_method(judged: pl.DataFrame, policy: Policy, runs: tuple[int, int], *, by_host: bool) -> str:
    if min(runs) > 1:
        what = "logs that were written side by side, each taken as a run," if by_host else "runs"
        return (
            f"There are {runs[0]} {what} before and {runs[1]} after. Each figure is the geometric mean over runs, "
            "and its interval comes from their scatter."
        )
    if policy.noise is not None:
        assumed = f"run-to-run noise of {policy.noise:.0%} was assumed (--noise)"
    elif judged["follows_machine"].any():
        assumed = f"the machine's speed was assumed to vary by {DRIFT:.0%} from run to run (--noise)"
    else:
        assumed = "the small noise that is usual for counts was assumed (--noise)"
    return f"One run cannot show how runs vary, so {assumed}. Give each side a folder of repeated runs to measure it."


def _measure_ratio(row: Row, column: str = "ratio") -> float:
    """How far a ratio is from 1, either way, as a logarithm."""
    return abs(math.log(row[column])) if row[column] else math.inf


def _format_rise(share: float) -> str:
    """Rounded up, because the sentence promises that a larger rise would have shown."""
    return f"{math.ceil(share * 20) * 5}%" if share < 0.95 else format_ratio(math.ceil((1 + share) * 10) / 10)


@dataclass(frozen=True, eq=False)
class Wording:
    judged: pl.DataFrame
    """In the order shown."""
    evidence: Evidence
    policy: Policy
    shift: Shift | None
    runs: tuple[int, int]
    have_alternated: bool
    odd_runs: tuple[str, ...]

    def describe(self, verdict: Verdict) -> tuple[bool, str]:
        """Return whether nothing even hints at a change, and what follows the verdict in its sentence."""
        is_quiet = False
        if self.evidence.regression:
            text = f"{self.evidence.regression}."
        elif verdict in CHANGED:
            text = f"{self._describe_change(verdict)} {self._describe_shift(verdict)}"
        elif verdict == "same":
            text = self._describe_same()
        elif not (text := self._describe_obstacle()):
            is_quiet, text = self._describe_doubt()
        return is_quiet, " ".join(filter(None, (text.strip(), *self.odd_runs[:1], self.evidence.remark)))

    @cached_property
    def _overall(self) -> list[Row]:
        rows = self.judged.filter("overall").to_dicts()
        return sorted(rows, key=lambda row: (row["verdict"] not in CHANGED, row["metric"] == "error_rate"))

    @cached_property
    def _rows(self) -> list[Row]:
        rows = self.judged.filter(~pl.col("overall"), pl.col(self.evidence.key[0]).ne_missing(MISSED))
        return rows.head(_ROWS_SEARCHED).to_dicts()

    def _name_row(self, row: Row) -> str:
        return shorten_text(" ".join(str(row[name]) for name in self.evidence.key), _LONGEST_NAME)

    def _describe_move(self, row: Row, *, bounds: bool) -> str:
        if row["overall"]:
            subject = "the error rate" if row["metric"] == "error_rate" else self.evidence.subject
        else:
            subject = f"{self._name_row(row)} {name_metric(row['metric'])}"
            subject += " per request" if row["metric"] in COUNTS else ""
        subject += f" per {self.policy.operation}" if self.policy.per and not row["metric"].endswith("rate") else ""
        before, after = (units.human(row["metric"], row[side]) for side in ("before", "after"))
        ratio = format_ratio(row["ratio"]) + (f", 95% interval {format_interval(row)}" if bounds else "")
        return f"{subject} went from {before} to {after}" + (f" ({ratio})" if row["ratio"] else "")

    def _list_changed_rows(self, verdict: str) -> list[Row]:
        """The rows with this verdict. A method of the application leads, since that is what its reader can change."""
        rows = [row for row in self._rows if row["verdict"] == verdict and row["metric"] != "redirect_rate"]
        rows.sort(key=lambda row: not row["votes"])
        own = [row for row in rows if row["of_application"]]
        most = max((abs(row["delta"]) for row in rows), default=0)
        # Callers grow by as much as what they call. The one that grew most for its size is nearest to the cause.
        near = [row for row in own if abs(row["delta"]) >= _NEAR_LARGEST_CHANGE * most]
        near.sort(key=lambda row: (-_measure_ratio(row), -abs(row["delta"])))
        return [*near[:1], *(row for row in rows if not row["of_application"])] or rows

    def _describe_change(self, verdict: Verdict) -> str:
        if verdict == "mixed":
            voting = [row for way in ("better", "worse") for row in self._list_changed_rows(way) if row["votes"]]
            voting += [row for row in self._overall if row["votes"]]
            good, bad = (next(row for row in voting if row["verdict"] == way) for way in ("better", "worse"))
            return f"{self._describe_move(good, bounds=True)}, but {self._describe_move(bad, bounds=True)}."
        changed, whole = self._list_changed_rows(verdict), [row for row in self._overall if row["verdict"] == verdict]
        if whole and (self.evidence.total_decides or not changed):
            led = f"; {self._describe_move(changed[0], bounds=False)}" if changed else ""
            return f"{self._describe_move(whole[0], bounds=True)}{led}."
        lead = changed[0]
        others = len({self._name_row(row) for row in changed}) - 1
        more = f", and {units.counted(others, 'other')} got {verdict} too" if others else ""
        counts = [row for row in changed[1:] if row["metric"] in COUNTS and self._name_row(row) == self._name_row(lead)]
        overall = [row for row in self._overall[:1] if (row["before"], row["after"]) != (lead["before"], lead["after"])]
        context = "".join(f"; {self._describe_move(row, bounds=False)}" for row in (*counts[-1:], *overall))
        return f"{self._describe_move(lead, bounds=True)}{more}{context}."

    def _describe_shift(self, verdict: Verdict) -> str:
        shift = self.shift
        if not shift or not shift.is_shared or abs(shift.effect) < math.log1p(self.policy.min_effect):
            return ""
        members, ratio = f"{self.evidence.members}s", format_ratio(shift.ratio)
        if verdict != "inconclusive" and not shift.is_certain:
            return f"Most {members} moved by about {ratio}, which may be the machine, and is allowed for."
        moved = f"All {members} moved together, by about {ratio}"
        counts = [row for row in self._rows if row["metric"] in COUNTS and row["cost"] >= MAJOR_COST_SHARE]
        if counts and not any(row["verdict"] in CHANGED for row in counts):
            names = " and ".join(name for name in COUNTS if any(row["metric"] == name for row in counts))
            return (
                f"{moved}, while {names} per request show no change, which points to the machine or the database "
                "and not to the code. To be sure, run both builds in turn on one machine."
            )
        return (
            f"{moved}, as they do when the machine changes, or code that they all run. To tell which, run both builds "
            "in turn on one machine, or compare counts such as the allocations and queries in the Rails log."
        )

    def _describe_same(self) -> str:
        lead = (self._overall or self._rows)[0]
        least = f"{self.policy.min_effect * 100:g}%"
        if lead["floor"] > self.policy.min_effect * lead["before"]:
            least = units.human(lead["metric"], lead["floor"])
        text = f"a change of more than {least} is ruled out; {self._describe_move(lead, bounds=True)}."
        if any(row["metric"] in TAILS and row["verdict"] == "inconclusive" for row in self._rows):
            text += " That holds for means and medians; some tails show no change but are less sure."
        return text

    @cached_property
    def _lead(self) -> Row | None:
        """The row that most needs settling. A rate that seems to have moved is the likeliest news."""
        voting = [row for row in (*self._overall, *self._rows) if row["votes"]]
        open_rows = [row for row in voting if row["verdict"] == "inconclusive" or self._is_striking(row)]
        open_rows.sort(
            key=lambda row: (not (row["matters"] and row["metric"] == "error_rate"), not self._is_striking(row))
        )
        return next(iter(open_rows or self._overall or self._rows), None)

    def _is_striking(self, row: Row) -> bool:
        if row["metric"].endswith("_rate"):
            return bool(row["matters"] and row["metric"] == "error_rate")
        is_central = row["overall"] or (row["cost"] >= MAJOR_COST_SHARE and row["metric"] not in TAILS)
        size = _measure_ratio(row)
        if not row["overall"] and row["peer_ratio"] is not None:
            size = min(size, _measure_ratio(row, "peer_ratio"))
        return bool(is_central and row["before"] != row["after"] and size > STRIKING)

    def _describe_obstacle(self) -> str:
        """What keeps these captures from giving a verdict, if it is not noise."""
        lead = self._lead
        if lead is None:
            return "the two sides have nothing measured in common. Capture the same work on both, with its times."
        text = self._describe_move(lead, bounds=not self.evidence.barred)
        if self.evidence.barred:
            return f"{text}. {self.evidence.warnings[0]}"
        if redirected := [row for row in self._rows if row["metric"] == "redirect_rate" and row["verdict"] == "worse"]:
            return f"{text}, but {self._describe_move(redirected[0], bounds=False)}, and a redirect is other work."
        if lead["negligible"] and self._is_striking(lead):
            return f"{text}, but only a difference of more than {units.human(lead['metric'], lead['floor'])} counts."
        if lead["verdict"] != "inconclusive" or self.evidence.incomplete:
            return f"{text}, but too much of the rest could not be compared. Capture the same work on both sides."
        return ""

    def _describe_doubt(self) -> tuple[bool, str]:
        lead = self._lead
        assert lead is not None
        shifted, moved = self._describe_shift("inconclusive"), self._describe_move(lead, bounds=True)
        is_unbounded = lead["unseen"] > _LARGEST_PROMISED_RISE or lead["metric"].endswith("_rate")
        if self._is_striking(lead) or self.odd_runs or is_unbounded:
            advice = "" if self.odd_runs else shifted or self._advise(lead)
            return False, f"{moved}. No change is shown, and none is ruled out. {advice}"
        seen = _format_rise(max(lead["unseen"], self.policy.min_effect))
        main = [row for row in self._rows if row["peer_ratio"] and row["votes"] and row["metric"] not in TAILS]
        most = max((row["cost"] for row in main), default=0)
        costliest = min((row for row in main if row["cost"] == most), key=lambda row: row["unseen"], default=None)
        if costliest and costliest["unseen"] < lead["unseen"] and not self.evidence.total_decides:
            alone = _format_rise(max(costliest["unseen"], self.policy.min_effect))
            seen = f"{alone} in {self._name_row(costliest)}, or {seen} in all {self.evidence.members}s at once,"
        moved = moved[0].upper() + moved[1:] if lead["overall"] else moved
        advice = shifted or self._advise(lead)
        return True, f"one of more than {seen} would have shown. {moved}. {advice}"

    def _advise(self, lead: Row) -> str:
        if lead["follows_machine"] and lead["matters"] and _measure_ratio(lead) < LASTING and not self.have_alternated:
            return (
                "A machine can stay that much off for a whole sitting. To settle it, run the two builds in turn, "
                "or give --noise if you know that the machine is steady."
            )
        if not lead["matters"] and min(self.runs) == 1:
            return "Repeated runs, with the two builds in turn, would narrow that."
        if lead["runs_needed"] is None:
            way_out = "make the runs longer or steadier, or raise --min-effect"
            return f"Even {MOST_RUNS} runs a side might not settle it: {way_out}."
        aim = "settle that" if lead["matters"] else f"rule out a change of {self.policy.min_effect * 100:g}%"
        return f"About {lead['runs_needed']} such runs a side would {aim} (now {self.runs[0]} and {self.runs[1]})."
