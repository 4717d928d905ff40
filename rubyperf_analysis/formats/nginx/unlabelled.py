"""Tells request time from upstream time among the bare values after a combined line.

`$request_time` is never `-` and never a list. Size says little, because upstream time is read from another clock
and often exceeds request time by a millisecond; only a gap well beyond that counts.
"""

import itertools
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.formats.nginx.columns import ABSENT, read_times
from rubyperf_analysis.source.reading import Reading

_TIMES = r"^(?:-(?:, | : ))*\d{1,7}\.\d{3}(?:$|, | : )"
_CLOCK_SKEW_S = 0.02
_LONGEST_TIME = len("1234567.890")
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

    def name_columns(self, fields: pl.DataFrame, reading: Reading) -> dict[str, str]:
        """The nginx variable that each field is, as far as these lines and the earlier ones show."""
        self._name_by_shape(fields)
        if self.names and "request_time" not in fields.columns:
            self._name_times(fields.rename(self.shaped), reading)
        return self.shaped | self.chosen

    def check_lines(self) -> pl.Expr:
        """`04` is what is left of `0.104` where two writers tore a line."""
        times = (name for name in self.chosen if name not in self.upstream_like)
        return pl.all_horizontal(True, *(pl.col(name).cast(pl.Binary).bin.contains(b".") for name in times))

    def check_settled(self) -> pl.Expr:
        """False for a line that `name_columns` has yet to see, since it has the first value of some field."""
        return pl.all_horizontal(True, *(pl.col(name).is_in(ABSENT) for name in self.names if name not in self.shaped))

    def _name_by_shape(self, fields: pl.DataFrame) -> None:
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

    def _name_times(self, fields: pl.DataFrame, reading: Reading) -> None:
        names = [name for name in self.names if name in fields.columns and self._holds_times(fields[name], reading)]
        times = fields.lazy().select(read_times(name)["seconds"].alias(name) for name in names).collect()
        self.upstream_like |= {name for name in names if fields[name].str.len_bytes().gt(_LONGEST_TIME).any()}
        if len(names) > 2 and "request" not in fields.columns:
            cause = f"its lines hold {len(names)} times that neither a label nor a usual order tells apart"
            raise reading.error(cause, "Pass its log_format with --log-format.")
        self.weigh_times(times, reading, upstream_labelled="upstream_response_time" in fields.columns)

    def weigh_times(self, times: pl.DataFrame, reading: Reading, *, upstream_labelled: bool) -> None:
        """Choose again, with the seconds of more lines."""
        self.upstream_like |= {each.name for each in times if each.has_nulls()}
        for one, other in itertools.permutations(times, 2):
            self.exceeded[one.name] = self.exceeded.get(one.name, 0) + int((other - one > _CLOCK_SKEW_S).sum())
        chosen = self._choose_times(times.to_dict(), reading, upstream_labelled=upstream_labelled)
        if any(chosen.get(name) != variable for name, variable in self.chosen.items()):
            reading.warn(
                "Only later lines showed which unlabelled time is $request_time, so earlier ones may be up to "
                f"{_CLOCK_SKEW_S * 1000:.0f} ms off. Pass --log-format for exact figures."
            )
        self.chosen = chosen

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

    def _choose_times(
        self, times: dict[str, pl.Series], reading: Reading, *, upstream_labelled: bool
    ) -> dict[str, str]:
        candidates = [name for name in times if name not in self.upstream_like]
        # On a tie the first, as nginx's own documentation orders them.
        request = min(candidates, key=lambda name: self.exceeded.get(name, 0), default=None)
        # Of the upstream's connect, header and response times, the last is the longest.
        rest = [] if upstream_labelled else [name for name in times if name != request]
        upstream = max(rest, key=lambda name: times[name].sum(), default=None)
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
