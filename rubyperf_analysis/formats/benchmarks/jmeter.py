"""JMeter's results in CSV. Its columns are configurable, so the header says which there are.

jmeter -n -t plan.jmx -l results.jtl

timeStamp,elapsed,label,responseCode,responseMessage,threadName,dataType,success,...
1798176642388,42,"search, with a comma",200,OK,Users 1-3,text,true,...
1798176651313,79,old link,200,...          a followed redirect, whose time covers the next two rows
1798176651313,64,old link-0,302,...
1798176651376,16,old link-1,200,...

A quoted field may span lines.
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks.measurements import convert_milliseconds, find_head_lines
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_DELIMITERS = ",\t;|"
_USUAL_COLUMNS = {"timeStamp", "label", "responseCode", "success", "threadName"}
"""A header has `elapsed`, and at least two of these."""
_MOST_COLUMNS = 200
_MOST_LINES_IN_A_RECORD = 10_000
_NUMBERED = {"number": pl.Int64, "line": pl.String}

_USED = ("timeStamp", "elapsed", "label", "responseCode", "responseMessage", "threadName", "success", "bytes", "URL")
_FURTHER_TIMES = {"Latency": "first_byte_s", "Connect": "connect_s"}
_HEADERLESS = Regex(r"\s*\d{13},\d+,[^\n]{0,1000},(?:true|false),")
_TRANSACTION = "Number of samples in transaction"
_LOOK_BACK_ROWS = 5000
"""A sub-result follows its sample within this many rows of other threads."""
_LATEST_MS = 10**13


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: tuple[str, ...]

    @property
    def pattern(self) -> str:
        field = rf'(?:"(?:[^"]|"")*"|[^"{self.delimiter}]*)'
        return "^" + re.escape(self.delimiter).replace("\\\t", "\t").join([field] * len(self.names)) + "$"


def _parse_header(line: str) -> _Header | None:
    for delimiter in _DELIMITERS:
        names = tuple(name.strip('" ') for name in line.split(delimiter))
        distinct = len(set(names)) == len(names) <= _MOST_COLUMNS
        if (
            distinct
            and '"' not in "".join(names)
            and "elapsed" in names
            and len(_USUAL_COLUMNS.intersection(names)) >= 2
        ):
            return _Header(delimiter, names)
    return None


def _read_records(reading: Reading, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and the wanted fields as text, null where the file lacks them."""
    header: _Header | None = None
    unfinished: list[tuple[int, str]] = []
    for batch in reading.lines():
        lines = batch.frame.select(pl.col("number").cast(pl.Int64), pl.col("line").str.strip_chars(" "))
        candidates = lines.filter(pl.col("line").str.contains(r'(?:^|[,\t;|])[" ]*elapsed[" ]*(?:[,\t;|]|$)'))
        for number, line in candidates.iter_rows():
            if not (found := _parse_header(line)):
                continue
            if header is None:
                header = found
                reading.skip(lines.filter(pl.col("number") < number))
                lines = lines.filter(pl.col("number") > number)
            elif found != header:
                cause = f"the columns change at line {number}"
                raise reading.error(cause, "Split the file there, and name both parts.")
            lines = lines.filter(pl.col("number") != number)
        if header is None:
            reading.skip(lines)
            continue
        whole, odd = _split_whole(pl.concat([pl.DataFrame(unfinished, _NUMBERED, orient="row"), lines]), header)
        joined, unfinished = _join_quoted_lines(odd, reading)
        mended, lost = _split_whole(joined, header)
        reading.skip(lost)
        yield _parse_fields(whole.merge_sorted(mended, "number") if mended.height else whole, header, wanted)
    reading.skip(unfinished)


def _split_whole(lines: pl.DataFrame, header: _Header) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the lines that are whole records, and the others."""
    is_whole = lines["line"].str.contains(header.pattern)
    return (lines if is_whole.all() else lines.filter(is_whole)), lines.filter(~is_whole)


def _parse_fields(whole: pl.DataFrame, header: _Header, wanted: Sequence[str]) -> pl.DataFrame:
    """Polars' own parser is by far the quickest, but one torn quote would derail it, so it sees only sound records."""
    present = [name for name in wanted if name in header.names]
    text = io.BytesIO()
    text.write(header.delimiter.join(header.names).encode() + b"\n")
    whole.select("line").write_csv(text, include_header=False, quote_style="never")
    fields = pl.read_csv(text.getvalue(), separator=header.delimiter, columns=present, infer_schema=False)
    stripped = fields.select(pl.all().str.strip_chars(" "))
    return conform(stripped, dict.fromkeys(wanted, pl.String)).hstack(whole)


def _join_quoted_lines(odd: pl.DataFrame, reading: Reading) -> tuple[pl.DataFrame, list[tuple[int, str]]]:
    """Join neighbouring lines that a quote holds together. Also return the lines of a quote that is still open."""
    joined: list[tuple[int, str]] = []
    held: list[tuple[int, str]] = []
    lost: list[tuple[int, str]] = []
    for number, line in odd.iter_rows():
        if held and (number != held[-1][0] + 1 or len(held) > _MOST_LINES_IN_A_RECORD):
            lost += held
            held = []
        toggles = line.count('"') % 2
        if held and toggles:
            joined.append((held[0][0], "\n".join([*(text for _, text in held), line])))
            held = []
        else:
            (held if held or toggles else lost).append((number, line))
    reading.skip(lost)
    return pl.DataFrame(joined, _NUMBERED, orient="row"), held


def _parse_integer(column: str) -> pl.Expr:
    """A spreadsheet may have written 168 as 168.0."""
    return pl.col(column).str.strip_suffix(".0").cast(pl.Int64, strict=False)


def _keep_samples(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    rows = rows.with_columns(_parse_integer("elapsed").cast(pl.UInt32, strict=False))
    # A row of totals, added by hand, has a time but no time stamp.
    stamped = pl.col("timeStamp").str.contains("[0-9]").fill_null(False) if rows["timeStamp"].count() else True
    is_sample = pl.col("elapsed").is_not_null() & stamped
    reading.skip(rows.filter(~is_sample))
    return rows.filter(is_sample).drop("line")


def _find_sub_results(rows: pl.DataFrame) -> pl.Series:
    """The numbers of the rows LABEL-0, LABEL-1... that follow a row LABEL in its thread, and are parts of it."""
    label, thread = pl.col("label"), pl.col("threadName").fill_null("")
    if not rows["label"].str.ends_with("-0").any():
        return rows["number"].clear()
    parents = rows.select("number", thread, stem=label, split=label.shift(-1).over(thread) == label + "-0")
    parts = rows.select("number", thread, stem=label.str.extract(r"(?s)^(.*)-\d+$")).drop_nulls()
    matched = parts.join_asof(parents, on="number", by=["threadName", "stem"], check_sortedness=False)
    return matched.filter("split")["number"]


def _parse_starts(rows: pl.DataFrame, reading: Reading) -> pl.Series:
    """In milliseconds since the epoch."""
    stamps = rows["timeStamp"]
    epoch = stamps.cast(pl.Int64, strict=False)
    if epoch.null_count() > stamps.null_count():
        text = stamps.str.replace_all("/", "-", literal=True).str.replace("T", " ", literal=True)
        dated = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="ms", strict=False).dt.epoch("ms")
        if dated.count():
            reading.warn("The time stamps name no zone, and are taken as UTC.")
        epoch = epoch.fill_null(dated)
    epoch = epoch.set(~epoch.is_between(0, _LATEST_MS).fill_null(True), None)
    if epoch.null_count() > stamps.null_count():
        reading.warn("Some time stamps cannot be read. Set jmeter.save.saveservice.timestamp_format=ms.")
    return epoch


def _convert_samples(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    address = pl.col("URL").str.extract(r"^\w+://[^/?#]*([^#]*)")
    path = pl.when(address.str.starts_with("/")).then(address).otherwise("/" + address)
    status = _parse_integer("responseCode").cast(pl.Int16, strict=False)
    success = pl.col("success").str.to_lowercase()
    further = [
        pl.col("label"),
        pl.col("threadName").alias("thread_name"),
        pl.col("failureMessage").alias("failure_message"),
        *(convert_milliseconds(theirs).alias(ours) for theirs, ours in _FURTHER_TIMES.items()),
    ]
    return rows.select(
        ((pl.lit(_parse_starts(rows, reading)) + pl.col("elapsed")) * 1000)
        .cast(pl.Datetime("us", "UTC"))
        .alias("time"),
        pl.coalesce(path, "label", pl.lit("(jmeter)")).alias("uri"),
        pl.when(status.is_between(100, 999)).then(status).alias("status"),
        success.replace_strict({"true": False, "false": True}, default=None).alias("failed"),
        _parse_integer("bytes").cast(pl.UInt32, strict=False).cast(pl.Int64),
        convert_milliseconds("elapsed").alias("request_s"),
        *(further if reading.full else ()),
    )


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    is_transaction = pl.col("responseMessage").str.starts_with(_TRANSACTION).fill_null(False)
    recent: pl.DataFrame | None = None
    requests = parts = transactions = 0
    has_samplers = False
    for batch in _read_records(reading, (*_USED, *(("failureMessage", *_FURTHER_TIMES) if reading.full else ()))):
        rows = _keep_samples(batch, reading)
        has_samplers = has_samplers or rows.filter(~is_transaction).height > 0
        # A transaction repeats its samplers' time, unless the file was told to keep transactions alone.
        samplers = rows.filter(~is_transaction) if has_samplers else rows
        context = samplers if recent is None else pl.concat([recent, samplers])
        kept = samplers.filter(~pl.col("number").is_in(_find_sub_results(context).implode()))
        recent = context.tail(_LOOK_BACK_ROWS)
        transactions += rows.height - samplers.height
        parts += samplers.height - kept.height
        if kept.height:
            requests += kept.height
            yield _convert_samples(kept, reading)
    if recent is None:
        way_out = "Put the header line back, or run JMeter with -Jjmeter.save.saveservice.print_field_names=true."
        raise reading.error("this has no header line to say which of JMeter's columns it holds", way_out)
    if not requests:
        if reading.first_skipped:
            number, _ = reading.first_skipped
            cause = f"no line fits the header with whole milliseconds in `elapsed` (see line {number})"
            raise reading.error(cause, "Name the file as JMeter wrote it.")
        raise NoEventsError(reading.source.name, "this holds no sample", "Run the test plan again, and let it finish.")
    if parts:
        reading.warn(f"Left out {units.counted(parts, 'sub-result')} (redirects, assets), which their samples include.")
    if transactions:
        reading.warn(f"Left out {units.counted(transactions, 'transaction row')}, which repeat their samplers' time.")


def _sniff(head: Head) -> Match:
    if any(map(_parse_header, find_head_lines(head, "elapsed"))):
        return Match.SURE
    return Match.PLAUSIBLE if _HEADERLESS.match(head.text) else Match.NO


FORMAT = Format("jmeter", "requests", "JMeter CSV", "jmeter -n -t plan.jmx -l results.jtl", _sniff, _read)
