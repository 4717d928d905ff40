"""Names the peer behind each long wait of a raw strace, from the connect() or open() of its descriptor or from -yy.

connect(7, {sa_family=AF_INET, sin_port=htons(5432), sin_addr=inet_addr("10.0.0.5")}, 16) = -1 EINPROGRESS (...)
ppoll([{fd=7, events=POLLIN}, {fd=3, events=POLLIN}], 2, NULL, NULL, 8) = 1 (...) <0.350112>
recvfrom(7<TCP:[10.0.0.1:41234->10.0.0.5:5432]>, "1", 16384, 0, NULL, NULL) = 1 <0.200011>

A peer is what the process connected to or opened. A client that it accepted is none, so no client's address is kept.
"""

import re

import polars as pl

from rubyperf_analysis.formats.tracers.syntax import LINE, SUSPENDED, THREAD_ID

_WAITS = r"p?poll|p?select6?|p?readv?|pread64|recv(?:from|m?msg)?|writev?|send(?:to|m?msg)?|flock|fcntl|f(?:data)?sync"
_OPENS = r"open(?:at)?|accept4?"
"""Calls that return a new descriptor."""
_AWAITS_WORK = r'(?i:(?:\\n|"|\\[0-9]{1,3}|\\[a-z])(?:b[lrz](?:m?pop|move)|[ps]?subscribe|xread|listen ))'
"""Redis's blocking commands and PostgreSQL's LISTEN, after which a worker idles on its connection."""
_UNKNOWN, _IDLE = "", "idle"
"""In place of a peer. Nothing is known of a closed descriptor; waiting on an idle one holds up no work."""

_NAME, _CALL = pl.col("name"), pl.col("call")

_FIRST_EPHEMERAL_PORT = 32768
"""Linux gives the end that connects a port from here on."""
_DECODED = r"[0-9]+(?:<(?:TCP|UDP)(?:v6)?:\[[^>]*->[^>]*>|</[^<>]*[<>]|<[^\]>]*\]?)?"

LONG_WAIT_NS = 10_000_000
"""On a busy machine, tracing alone can hold up any call for a few milliseconds."""
_IS_LONG = LINE.str.contains(r" <(?:[1-9][0-9]*\.|0\.0?[1-9])[0-9]*>$")
"""The duration is LONG_WAIT_NS or more."""
_STARTS = r"clone3?|v?fork"
_CHANGES = rf"{_OPENS}|{_STARTS}|connect|close"
_CALLEE = rf"(?-u:\b)(?:{_WAITS}|{_CHANGES})(?:\(| resumed>)"
CHANGES_DESCRIPTOR = rf"^(?:{_CHANGES})\(|^(?:write|send).*{_AWAITS_WORK}"
"""Matches each call that may change what a descriptor stands for, given without its prefix."""
_POLLED_AT_MOST = 2
"""Ruby adds a descriptor of its own to the one that it waits on. A poll of more is an event loop's."""

_PEER, _IS_SUSPENDED = pl.col("peer"), LINE.str.ends_with(SUSPENDED)
_DESCRIPTOR = ("process", "fd")


class Peers:
    """Follows a trace's descriptors through its batches, in order."""

    def __init__(self) -> None:
        self._processes: dict[int, int] = {}
        """By thread. Those that the trace did not see start count as one process, 0."""
        self._suspended: list[pl.DataFrame] = []
        self._open: list[pl.DataFrame] = []

    def add_peers(self, lines: pl.DataFrame, for_peers: pl.DataFrame) -> pl.DataFrame:
        """Add `peer` to the lines on which a long wait for one returns.

        `for_peers` holds those lines, and any others of the batch that open, connect or close a descriptor.
        """
        calls = self._join_halves(for_peers)
        self._note_processes(calls.filter(_is_named(_STARTS)))
        uses = self._follow_descriptors(calls.filter(~_is_named(_STARTS)))
        uses = uses.filter("is_long", _is_named(f"{_WAITS}|connect"))
        # -yy outranks what was followed, since a trace can miss a close().
        peer = pl.coalesce(_parse_shown_peer(pl.col("shown")), _PEER.replace(_UNKNOWN, None))
        waits = uses.select("number", peer=pl.when(_PEER == _IDLE).then(_PEER).otherwise(peer))
        waits = waits.filter(pl.len().over("number") <= _POLLED_AT_MOST, _PEER.count().over("number") == 1)
        waits = waits.filter(_PEER != _IDLE, ~_PEER.str.starts_with("/dev/"))
        return lines.with_columns(peer=pl.col("number").replace_strict(*waits, default=None, return_dtype=pl.String))

    def _join_halves(self, lines: pl.DataFrame) -> pl.DataFrame:
        """The long waits, and the calls that change a descriptor. A call's halves are neighbours in their thread."""
        halves = lines.filter(LINE.str.contains(_CALLEE)).with_columns(
            name=LINE.str.extract(_CALLEE, 0), tid=LINE.str.extract(THREAD_ID).cast(pl.Int64)
        )
        halves = pl.concat([*self._suspended, halves])
        self._suspended = [halves.unique("tid", keep="last").filter(_IS_SUSPENDED)]
        resumes = _NAME.str.ends_with(">")
        follows = resumes & _IS_SUSPENDED.shift() & pl.col("tid").eq_missing(pl.col("tid").shift())
        by_thread = halves.sort("tid", maintain_order=True).lazy()
        calls = by_thread.select(
            "number",
            "tid",
            name=_NAME.str.strip_suffix("(").str.strip_suffix(" resumed>"),
            began=pl.when(follows).then(pl.col("number").shift()).otherwise("number"),
            call=pl.when(follows).then(LINE.shift() + LINE).when(~resumes).then(LINE),
            is_long=_IS_LONG,
        )
        matters = pl.col("is_long") | _is_named(_CHANGES) | _CALL.str.contains(_AWAITS_WORK)
        return calls.filter(~_CALL.str.ends_with(SUSPENDED), matters).collect().sort("number")

    def _note_processes(self, starts: pl.DataFrame) -> None:
        for tid, call in starts.select("tid", "call").iter_rows():
            if child := re.search(r"\) += ([0-9]{1,7})\b", call):
                self._processes[int(child[1])] = self._processes.get(tid, 0) if "CLONE_FILES" in call else int(child[1])

    def _follow_descriptors(self, calls: pl.DataFrame) -> pl.DataFrame:
        """A row for each descriptor of each call, with the `peer` that it then stood for."""
        plan = calls.lazy().select(
            "number",
            "name",
            "is_long",
            process=pl.col("tid").replace_strict(self._processes, default=0, return_dtype=pl.Int64),
            # A descriptor is given out when open() returns, but is gone as soon as close() begins.
            began=pl.when(_is_named(_OPENS)).then("number").otherwise("began"),
            peer=_parse_new_peer(),
            shown=_list_descriptors(),
        )
        uses = plan.collect().explode("shown")
        uses = uses.with_columns(fd=pl.col("shown").str.extract("[0-9]+", 0)).drop_nulls("fd")
        uses = pl.concat([*self._open, uses], how="diagonal").sort("began", maintain_order=True)
        uses = uses.with_columns(_PEER.forward_fill().over(_DESCRIPTOR))
        latest = uses.unique(_DESCRIPTOR, keep="last").filter(_PEER != _UNKNOWN)
        self._open = [latest.select(*_DESCRIPTOR, "peer", began=pl.lit(0, uses["began"].dtype))]
        return uses


def hash_descriptor_change(calls: pl.Series) -> pl.Series:
    """Of calls that match CHANGES_DESCRIPTOR: a hash that is equal where a later call overrides an earlier one."""
    opened = pl.when(calls.str.starts_with("open")).then(calls).str.extract(r"\) += [0-9]+", 0)
    return pl.select(pl.coalesce(calls.str.extract(r"^close\([0-9]+", 0), opened, calls).hash()).to_series()


def _is_named(names: str) -> pl.Expr:
    return _NAME.str.contains(f"^(?:{names})$")


def _keep_call_if(names: str) -> pl.Expr:
    """Null for any other call. Polars works out every branch for every row, but a pattern passes over nulls."""
    return pl.when(_is_named(names)).then(_CALL)


def _extract_arguments(call: pl.Expr) -> pl.Expr:
    return call.str.extract(r"\(.*", 0)


def _list_descriptors() -> pl.Expr:
    """The list of a call's descriptors, each with what -y or -yy shows of it."""
    polled = _extract_arguments(_keep_call_if("p?poll")).str.extract(r"^.*?\}\]", 0)
    selected = _extract_arguments(_keep_call_if("p?select6?")).str.extract(r"^\([0-9]+, (?:NULL, )*(\[.*?\]), ")
    others = pl.when(~_is_named(f"p?poll|p?select6?|{_OPENS}")).then(_CALL)
    return pl.coalesce(
        polled.str.extract_all(f"fd={_DECODED}"),
        selected.str.extract_all(rf"[\[ ]{_DECODED}"),
        _extract_arguments(_keep_call_if("accept4?")).str.extract_all(r"^\([0-9]+|\) += [0-9]+"),
        _keep_call_if("open(?:at)?").str.extract_all(r"\) += [0-9]+"),
        _extract_arguments(others).str.extract_all(rf"^\({_DECODED}"),
    )


def _parse_new_peer() -> pl.Expr:
    """What a call's descriptors stand for from then on. Null if the call does not change that."""
    connect = _keep_call_if("connect")
    port = connect.str.extract(r"_port=htons\(([0-9]+)\)")
    return pl.coalesce(
        connect.str.extract(r'inet_addr\("([0-9.]+)"') + ":" + port,
        "[" + connect.str.extract(r'AF_INET6, "([0-9a-f:.]+)"') + "]:" + port,
        connect.str.extract(r'path=@?"([^"]+)"'),
        _keep_call_if("open(?:at)?").str.extract(r'"[^"]+"', 0).str.strip_chars('"'),
        pl.when(_is_named("accept4?")).then(pl.lit(_IDLE)),
        pl.when(_keep_call_if("write|send(?:to|msg)?").str.contains(_AWAITS_WORK)).then(pl.lit(_IDLE)),
        pl.when(~_is_named(_WAITS)).then(pl.lit(_UNKNOWN)),
    )


def _parse_shown_peer(descriptor: pl.Expr) -> pl.Expr:
    """The file that -y shows, or the far end that -yy shows if the ports say that this end made the connection."""
    ends = descriptor.str.extract_groups(r":(?<own>[0-9]{1,5})->(?<remote>.*:(?<port>[0-9]{1,5}))\]>").struct
    own, port = (ends.field(name).cast(pl.Int32) for name in ("own", "port"))
    is_outgoing = (own >= _FIRST_EPHEMERAL_PORT) & (port < _FIRST_EPHEMERAL_PORT)
    return pl.when(is_outgoing).then(ends.field("remote")).otherwise(descriptor.str.extract("<(/[^<>]*)"))
