"""Tells request time from upstream time among the bare values after a combined line.

`$request_time` is never `-` and never a list. Size says little, because upstream time is read from another clock
and often exceeds request time by a millisecond; only a gap well beyond that counts.
"""

import itertools
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.formats.nginx.columns import ABSENT, seconds
from rubyperf_analysis.source.reading import Reading

_TIMES = r"^(?:-(?:, | : ))*\d{1,7}\.\d{3}(?:$|, | : )"
_CLOCK_SKEW_S = 0.02
_SAMPLE = 200
_SHAPED_LINES = 5000
_SHAPES = {
    "upstream_addr": r"^(?:unix:/|[\d.]+:\d+|\[[\da-f:]+\]:\d+)",
    "request_id": r"^(?:[\da-f]{32}|[\da-f-]{36})$",
}


@dataclass
class Unlabelled:
    """What the lines of one layout have shown so far."""

    names: list[str]
    is_time: dict[str, bool] = field(default_factory=dict)
    """A field that was always `-` is not in here yet."""
    upstream_like: set[str] = field(default_factory=set)
    exceeded: dict[str, int] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    """Field to nginx variable."""
    shaped: dict[str, str] = field(default_factory=dict)

    def name_columns(self, fields: pl.DataFrame, reading: Reading) -> pl.DataFrame:
        if not self.names or fields.is_empty():
            return fields
        fields = self._named_by_shape(fields)
        return fields if "request_time" in fields.columns else self._with_times(fields, reading)

    def _named_by_shape(self, fields: pl.DataFrame) -> pl.DataFrame:
        """An upstream's address or a request's id. One line cannot show that, since either may be `-`."""
        for name in self.names:
            if (
                name in self.shaped
                or (given := fields[name].head(_SHAPED_LINES).replace(ABSENT, None).drop_nulls()).is_empty()
            ):
                continue
            fitting = (each for each, shape in _SHAPES.items() if 2 * given.str.contains(shape).sum() > given.len())
            taken = (*fields.columns, *self.shaped.values())
            self.shaped[name] = next((each for each in fitting if each not in taken), name)
        return fields.rename(self.shaped)

    def _with_times(self, fields: pl.DataFrame, reading: Reading) -> pl.DataFrame:
        names = [name for name in self.names if name in fields.columns]
        times = {name: seconds(fields[name]) for name in names if self._holds_times(fields[name], reading)}
        if len(times) > 2 and "request" not in fields.columns:
            cause = f"its lines hold {len(times)} times that neither a label nor a usual order tells apart"
            raise reading.error(cause, "Pass its log_format with --log-format.")
        for name, values in times.items():
            if values["seconds"].null_count() or values["text"].str.len_bytes().gt(11).any():
                self.upstream_like.add(name)
        for one, other in itertools.permutations(times, 2):
            gaps = int((times[other]["seconds"] - times[one]["seconds"] > _CLOCK_SKEW_S).sum())
            self.exceeded[one] = self.exceeded.get(one, 0) + gaps
        chosen = self._choose(times, reading, upstream_labelled="upstream_response_time" in fields.columns)
        if any(chosen.get(name) != variable for name, variable in self.chosen.items()):
            reading.warn(
                "Only later lines showed which unlabelled time is $request_time, so earlier ones may be up to "
                f"{_CLOCK_SKEW_S * 1000:.0f} ms off. Pass --log-format for exact figures."
            )
        self.chosen = chosen
        # Where every value is a plain number, hand that on and spare a second parse.
        plain = (_unless_torn(times[name]).alias(name) for name in chosen if name not in self.upstream_like)
        return fields.with_columns(plain).rename(chosen)

    def _holds_times(self, text: pl.Series, reading: Reading) -> bool:
        if text.name not in self.is_time:
            given = text.filter(~text.is_in(ABSENT)).head(_SAMPLE)
            if given.is_empty():
                self.upstream_like.add(text.name)
                return False
            self.is_time[text.name] = 2 * given.str.contains(_TIMES).sum() >= given.len()
            if not self.is_time[text.name] and given.str.contains(r"^\d{1,7}\.\d+$").all():
                reading.warn("An unlabelled number is not written as nginx writes times. Name it with --log-format.")
        return self.is_time[text.name]

    def _choose(self, times: dict[str, pl.DataFrame], reading: Reading, *, upstream_labelled: bool) -> dict[str, str]:
        candidates = [name for name in times if name not in self.upstream_like]
        # On a tie the first, as nginx's own documentation orders them.
        request = min(candidates, key=lambda name: self.exceeded.get(name, 0), default=None)
        # Of the upstream's connect, header and response times, the last is the longest.
        rest = [] if upstream_labelled else [name for name in times if name != request]
        upstream = max(rest, key=lambda name: times[name]["seconds"].sum(), default=None)
        if len(candidates) == 2 and all(self.exceeded.get(name) for name in candidates):
            reading.warn(
                "Each of two unlabelled times is sometimes the longer, so it is not certain which is $request_time. "
                "Pass --log-format to be sure."
            )
        if len(times) > 2:
            reading.warn(
                f"Of {len(times)} unlabelled times, the longest were taken for request and upstream time. "
                "Pass --log-format to be sure, and to read the others."
            )
        pairs = ((request, "request_time"), (upstream, "upstream_response_time"))
        return {name: variable for name, variable in pairs if name}


def _unless_torn(times: pl.DataFrame) -> pl.Series:
    """`04` is what is left of `0.104` where two writers tore a line. A negative time makes its line unsound."""
    return times.select(
        pl.when(pl.col("text").str.contains(".", literal=True)).then("seconds").otherwise(-1.0)
    ).to_series()
