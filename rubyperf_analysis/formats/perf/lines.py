"""Tells what each line of `perf script` is. Each distinct frame line is parsed once.

Which fields were asked for is told from the start of the output.
Header fields come in a fixed order, and any can be missing:

    puma srv tp 003 13547/13555 [001]  1658.082611:    2004008 cpu-clock:ppp:
    ruby 13322 cpu-clock:ppp:
    ruby 13496 [001]  1654.028141: syscalls:sys_enter_newfstatat: dfd: 0xffffff9c
                ruby 13301  1637.967242:      7ff2774f1ca3 mmap64

Frames follow:

      2b6713 vm_exec_core+0xc53 (/usr/lib/libruby.so.3.4.8)
       3f9a3 msort_with_tmp+0x43 (inlined)
7f5d6e0c1a2b [JIT] block in render@app.rb:5+0x1b (/tmp/perf-13511.map)
      4005b1 std::function<void (int)>::operator()(int) const (/opt/app (deleted))
  hash.c:0
"""

import re
from dataclasses import dataclass
from itertools import islice, pairwise

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.perf.events import UNKNOWN
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.source.reading import FRAMING
from rubyperf_analysis.source.stream import Head

# An id has no leading zero, which keeps `001` in the name `puma srv tp 001`.
_ID = r"(?:-1|0|[1-9][0-9]{0,9})"
_THREAD = rf"^(?:(?P<thread_name>.*?) +)??(?:(?:(?P<pid>{_ID})/)?(?P<tid>{_ID}) +)?(?:\[(?P<cpu>-?[0-9]{{3,5}})\] +)?"
_PERIOD = r"(?:(?P<period>[0-9]{1,15}) +)"
_EVENT = r"(?P<event>[A-Za-z_][^ ]*): +"
_ADDRESS_AND_SYMBOL = r"[0-9a-f]{3,16} +[^ (].*"
TIME = r"[0-9]+\.[0-9]{6}(?:[0-9]{3})?:"
TRAILING_FIELDS = r" (?:ilen: [0-9]|insn: [0-9a-f]{2}|ABI:[0-9]|IPC: [0-9]).*"
"""What -F can add after the frame: the instruction, registers, and instructions per cycle."""

# These are for lines with one space at the end and none at the start.
_TIMED = (
    rf"{_THREAD}(?:[KUHGgMESp]{{1,3}} +)?{TIME} +{_PERIOD}?"
    rf"(?:{_EVENT}(?P<rest>.*)|(?P<leaf>[0-9a-f]+ +[^(].*|)|[0-9a-f]+ )$"
)

_LONGEST_SAMPLED_LINE = 400
_TRAILING_FIELDS = Regex(TRAILING_FIELDS)
_TIMED_LINE = Regex(rf"(?:^|\s){TIME}(?:\s+\d+)?(?:\s+(?P<event>[A-Za-z_]\S*):(?:\s|$)|\s+[0-9a-f]+(?:\s+\S|$)|$)")
_EVENT_LINE = Regex(r"(?:^|\s)[a-z_]\S*:(?:$|\s+[0-9a-f]{5,16}\s+\S)|\S\s+\d+\s+[a-z_]\w*:\w+:\s")
_ENDS_IN_OBJECT = Regex(r"(?:^|\s)[0-9a-f]{1,16}\s.*\s\((?:/.*|\[[^()]+\]|inlined)\)$")
_FRAME_START = Regex(r"[0-9a-f]{1,16}\s+[^\s\d]")
# Right-aligned in 16 columns, and with a letter, unlike a column of counts.
_PADDED_FRAME = Regex(r"[\t ](?=[ 0-9a-f]{15}[0-9a-f] [^\s\d]) +(?!0)\d*[a-f][0-9a-f]* [^\s\d]")
_ENDS_IN_SYMBOL = Regex(r"(?:^| )[0-9a-f]{3,16} [A-Za-z_\[]\S+$")
_TYPICAL_ADDRESS = Regex(r"\b(?:ffff[0-9a-f]{12}|7f[0-9a-f]{10}) \w\w")
_HINT = Regex(r"\.\d{6}(?:\d{3})?:|[0-9a-f]{3} [^\s\d]")

BLANK, _IGNORED, JUNK, HEADER = -1, -2, -3, -4
"""Each line gets a code: one of these, or a frame's id. Row n of a batch's distinct headers has HEADER - n."""

_HEADER_FIELDS = {
    "thread_name": pl.String,
    "pid": pl.Int64,
    "tid": pl.Int64,
    "cpu": pl.Int64,
    "period": pl.Int64,
    "event": pl.String,
    "leaf": pl.String,
    "rest": pl.String,
}

_LINE = pl.col("line")
_REMEMBERED_LINES = 500_000
# The second group is where another file's header was appended to a last line without its line end.
_OBJECT = r" \(((?:[^()]|\([^()]*\))*)\)(?:# =+)?$"
_OFFSET = r"\+0x[0-9a-f]+$"
_COMMENT_OR_SOURCE = r"^#|^[^ ]*(?::[0-9?]+|\[[0-9a-f]+\])(?: \((?:inlined|discriminator [0-9]+)\))*$"
# What follows the event can also hold a tracepoint's arguments or a data address, before the frame.
_LAST_FRAME = r"(?:^| )([0-9a-f]{6,16} +[^ ]+ +\([^()]+\)) $"
_ONLY_FRAME = r"^([0-9a-f]{1,16}(?: +[^ =].*)?) $"


@dataclass(frozen=True)
class Layout:
    header: str
    """A regular expression for a sample's first line."""
    is_timed: bool = True
    has_objects: bool = True
    """Frames end in `(object)`, so one that does not was cut."""
    is_bare: bool = False
    """There is neither time nor event, so that almost any line could be a header."""
    is_headless: bool = False
    """Only a blank line stands between two call graphs."""


def _sample_lines(text: str, count: int) -> list[str]:
    """Shortened in the middle, so that no pattern here takes long."""
    lines = (_TRAILING_FIELDS.sub("", line).rstrip() for line in text.split("\n"))
    half = _LONGEST_SAMPLED_LINE // 2
    short = (line if len(line) < 2 * half else line[:half] + line[-half:] for line in lines if line)
    return list(islice((line for line in short if not line.lstrip().startswith("#")), count))


def sniff(head: Head) -> Match:
    lines = _sample_lines(head.text, 100)
    if not any(map(_HINT.search, lines)):
        return Match.NO
    words = [" ".join(line.split()) for line in lines]
    for line, following in zip(words, [*words[1:], ""], strict=False):
        timed = _TIMED_LINE.search(line)
        if (timed or _EVENT_LINE.search(line)) and (_ends_in_object(line) or _ends_in_object(following)):
            return Match.SURE
        if timed and re.search(r"\d\]? $", line[: timed.start() + 1]) and (timed["event"] or timed.end() < len(line)):
            return Match.SURE
        if (timed or re.search(r"\d [a-z_]\S*:$", line)) and _FRAME_START.match(following):
            return Match.SURE
    # The output of `git log --oneline` has the shape of frames too, but neither their padding nor their addresses.
    is_likely = _PADDED_FRAME.search("\n".join(lines)) or _TYPICAL_ADDRESS.search("\n".join(words))
    frames = sum(_ends_in_object(word) or bool(is_likely and _ENDS_IN_SYMBOL.search(word)) for word in words)
    return Match.PLAUSIBLE if frames >= max(2, len(lines) / 2) else Match.NO


def _ends_in_object(line: str) -> bool:
    return line.endswith(")") and bool(_ENDS_IN_OBJECT.search(line))


def infer_layout(text: str) -> Layout:
    lines = [line for line in _sample_lines(text, 1000) if not re.match(FRAMING, line)]
    words = [" ".join(line.split()) for line in lines]
    has_objects = sum(map(_ends_in_object, words)) > len(words) / 5
    if any(map(_TIMED_LINE.search, words)):
        return Layout(_TIMED, has_objects=has_objects)
    is_padded = any("  " in line for line in lines)
    frames = [line for line in lines if _FRAME_START.match(line.lstrip())]
    others = [line for line in lines if not _FRAME_START.match(line.lstrip())]
    with_events = [line for line, word in zip(lines, words, strict=True) if _EVENT_LINE.search(word)]
    if len(with_events) >= max(1, len(others) / 4):
        period = _choose_period_pattern(
            [re.split(r" [A-Za-z_]\S*:(?: |$)", line)[0] for line in with_events], is_padded=is_padded
        )
        return Layout(rf"{_THREAD}{period}{_EVENT}(?P<rest>.*)$", is_timed=False, has_objects=has_objects)
    has_graphs = any("\t" in line for line in frames) or (len(frames) > len(lines) / 3 and _has_gaps(text))
    if has_graphs:
        header = rf"{_THREAD}{_choose_period_pattern(others, is_padded=is_padded)}$"
        is_frame = [bool(_FRAME_START.match(word)) for word in words]
        headers = sum(later and not first for first, later in pairwise(is_frame))
        return Layout(header, False, has_objects, is_bare=True, is_headless=headers < min(2, _count_gaps(text) - 1))
    starts = [re.split(r" [0-9a-f]{5,16} [^\s\d]", line)[0] for line in lines]
    header = rf"{_THREAD}{_choose_period_pattern(starts, is_padded=is_padded)}(?P<leaf>{_ADDRESS_AND_SYMBOL})$"
    return Layout(header, False, has_objects, is_bare=True)


def _count_gaps(text: str) -> int:
    return len(re.findall(r"\S[ \t]*\n[ \t]*\n", text))


def _has_gaps(text: str) -> bool:
    """Blank lines that part samples, as opposed to one after every line."""
    return 1 < _count_gaps(text) < 0.9 * len(re.findall(r"\S[ \t]*\n", text))


def is_double_spaced(text: str) -> bool:
    return not _has_gaps(text) and bool(re.search(r"\S[ \t]*\n(?:[ \t]*\n){2,9}[ \t]*[0-9a-f]", text))


def _choose_period_pattern(starts: list[str], *, is_padded: bool) -> str:
    """Without a time between them, only its ten columns tell a period from the tid after a name like `worker 1`."""
    found = [re.search(r"(?:^|\S)( +[1-9]\d*|^\d+)$", start.rstrip()) for start in starts]
    if is_padded:
        periods = sum(len(each[1]) > 10 for each in found if each)
    else:
        periods = sum(bool(re.search(r"(?:(?:^|[ /])[1-9]\d*|\]) \d+$", start.rstrip())) for start in starts)
    return _PERIOD if starts and periods >= 0.9 * len(starts) else ""


class Coder:
    """Gives each line its code, and remembers the codes of frames from batch to batch."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known = pl.DataFrame(schema={"line": pl.String, "code": pl.Int32})
        self._ids: dict[tuple[str, str | None], int] = {}
        self._taken = 0

    def take_names(self) -> pl.DataFrame:
        """The frames that were given an id since the last call."""
        names, self._taken = list(islice(self._ids, self._taken, None)), len(self._ids)
        return pl.DataFrame(names, schema={"name": pl.String, "file": pl.String}, orient="row")

    def code(self, lines: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Return a code for each line, and the distinct headers, in which `leaf` is a frame's id."""
        if self._known.height > _REMEMBERED_LINES:
            self._known = self._known.clear()
        if lines.dtype == pl.String:
            lines = lines.cast(pl.Categorical(pl.Categories.random()))
        keys = lines.to_physical().rechunk()
        firsts = keys.arg_unique()
        distinct = pl.DataFrame({"key": keys.gather(firsts), "line": lines.gather(firsts).cast(pl.String)})
        distinct = distinct.join(self._known, on="line", how="left", maintain_order="left")
        new = distinct.filter(pl.col("code").is_null())
        # Without their times, few headers differ.
        texts = new["line"].str.replace(TIME, "0.000000:") if self._layout.is_timed else new["line"]
        parsed, headers = self._parse(texts.unique(maintain_order=True))
        new = new.with_columns(texts.to_frame("text").join(parsed, on="text", maintain_order="left")["code"])
        self._known = pl.concat([self._known, new.filter(pl.col("code") >= BLANK).drop("key")], rechunk=True)
        coded = pl.concat([distinct.drop_nulls("code"), new])
        size = coded.select(pl.col("key").max() + 1).item() or 0
        by_key = pl.zeros(size, pl.Int32, eager=True).scatter(coded["key"], coded["code"])
        return by_key.gather(keys), headers

    def _parse(self, texts: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
        lines = pl.DataFrame({"text": texts, "line": texts}).with_columns(
            _LINE.str.replace_all("\t", " ", literal=True).str.replace(TRAILING_FIELDS, "").str.strip_chars(),
            is_tabbed=_LINE.str.contains("^ *\t"),
        )
        headers = self._parse_headers(lines)
        others = lines.join(headers, on="text", how="anti", maintain_order="left")
        is_frame = others.select(self._is_frame()).to_series()
        frames, rest = others.filter(is_frame), others.filter(~is_frame)
        code = pl.when(_LINE == "").then(BLANK).when(_LINE.str.contains(_COMMENT_OR_SOURCE)).then(_IGNORED)
        parts = [
            headers.select("text", code=HEADER - pl.int_range(pl.len(), dtype=pl.Int32)),
            frames.select("text", code=self._number_frames(frames["line"])),
            rest.select("text", code=code.otherwise(JUNK).cast(pl.Int32)),
        ]
        leaves = headers["leaf"].drop_nulls().unique(maintain_order=True)
        leaf = pl.col("leaf").replace_strict(leaves, self._number_frames(leaves), default=None, return_dtype=pl.Int32)
        return pl.concat(parts), headers.with_columns(leaf).drop("text", "rest")

    def _parse_headers(self, lines: pl.DataFrame) -> pl.DataFrame:
        layout = self._layout
        lines = lines.filter(~_LINE.str.starts_with("#"), ~_LINE.str.contains("PERF_RECORD_", literal=True))
        if layout.is_timed:
            lines = lines.filter(_LINE.str.contains("0.000000:", literal=True))
        elif "<leaf>" not in layout.header and layout.is_bare:
            lines = lines.filter(~self._is_frame(), ~_LINE.str.contains(_COMMENT_OR_SOURCE), _LINE != "")
        fields = lines.select("text", (_LINE + " ").str.extract_groups(f"(?P<whole>{layout.header})")).unnest("line")
        fields = conform(fields.drop_nulls("whole").drop("whole"), _HEADER_FIELDS)
        rest = pl.coalesce("rest", "leaf")
        # With `-F addr` and no event, the data address stands where a period would. It is mostly 0.
        fields = fields.with_columns(pl.when((pl.col("period") > 0) | pl.col("event").is_not_null()).then("period"))
        fields = fields.with_columns(leaf=pl.coalesce(rest.str.extract(_LAST_FRAME), rest.str.extract(_ONLY_FRAME)))
        if layout.is_timed or layout.is_bare:
            return fields
        # Not a header: `1234 LazyCompile: parse (/tmp/perf-1.map)`.
        has_thread = pl.col("thread_name").is_not_null() & pl.col("tid").is_not_null()
        return fields.filter(has_thread | (pl.col("rest") == "") | pl.col("leaf").is_not_null())

    def _is_frame(self) -> pl.Expr:
        """As strict as the layout allows, because `add this` begins with a hexadecimal number too."""
        if self._layout.has_objects:
            return _LINE.str.contains(r"^[0-9a-f]{1,16} .*(?:\)(?:# =+)?|\+0x[0-9a-f]+)$") | (
                pl.col("is_tabbed") & _LINE.str.contains(r"^[0-9a-f]{1,16} +[^ 0-9]")
            )
        return _LINE.str.contains(
            r"^(?:[a-f]*[0-9][0-9a-f]*|[a-f]{8,16}) +(?:[^ 0-9\[]|\[[^0-9])|^[a-f]+ [^ 0-9][^ ]*$"
        ) | (pl.col("is_tabbed") & _LINE.str.contains(r"^[0-9a-f]{1,16}(?:$| +[^ 0-9])"))

    def _number_frames(self, lines: pl.Series) -> pl.Series:
        if lines.is_empty():
            return pl.Series("id", dtype=pl.Int32)
        ids = [self._ids.setdefault(key, len(self._ids)) for key in _parse_frames(lines).iter_rows()]
        return pl.Series("id", ids, pl.Int32)


def _parse_frames(lines: pl.Series) -> pl.DataFrame:
    parts = lines.str.splitn(" ", 2).struct.rename_fields(["address", "text"]).struct.unnest()
    text = " " + pl.col("text").fill_null("")
    parts = parts.with_columns(file=text.str.extract(_OBJECT), name=text.str.replace(_OBJECT, "").str.strip_chars())
    name, file = pl.col("name").str.replace(_OFFSET, ""), pl.col("file").str.replace(_OFFSET, "")
    parts = parts.with_columns(
        name=pl.when(name != "").then(name).otherwise(pl.lit(UNKNOWN)),
        # Forked workers each have a map of the same JIT code.
        file=pl.when(file != "inlined").then(file.str.replace(r"/perf-[0-9]+\.map$", "/perf-PID.map")),
        run=pl.col("address").rle_id(),
    )
    # An inlined function lies in the object of the one that encloses it, which follows with the same address.
    named = pl.col("file").is_not_null()
    enclosing = pl.when(pl.when(named).then("run").backward_fill() == pl.col("run")).then(
        pl.col("file").backward_fill()
    )
    return parts.select("name", file=pl.when(enclosing != UNKNOWN).then(enclosing))
