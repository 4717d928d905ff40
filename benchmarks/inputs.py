"""Large, seeded, synthetic inputs for the benchmarks. They are for timing only."""

import gzip
import json
import random
import re
import string
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import zip_longest
from pathlib import Path

DATA = Path(__file__).parent.parent / "data"

_AREAS = ("users", "orders", "items", "carts", "payments", "search", "feed", "login")
_PATHS = [*(f"/api/v1/{area}" for area in _AREAS), "/", "/specs.4.8.gz", "/up"]
_AGENT = (
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Safari/537.36"
)
_LAYOUTS = {
    "combined": '{ip} - - [{at}] "GET {path} HTTP/1.1" 200 {size} "-" "{agent}" {took} {upstream}\n',
    "ltsv": "time:{at}\thost:{ip}\tmethod:GET\turi:{path}\tstatus:200\tsize:{size}\tua:{agent}"
    "\treqtime:{took}\tapptime:{upstream}\n",
    "json": '{{"time":"{at}","host":"{ip}","method":"GET","uri":"{path}","status":200,"body_bytes":{size},'
    '"ua":"{agent}","request_time":{took},"response_time":"{upstream}"}}\n',
}
_ERROR_LINE = "2026/01/01 00:00:00 [error] 7#7: *1 upstream timed out while reading response header from upstream\n"


def access_log(
    layout: str, count: int, *, odd: bool = False, distinct: bool = False, endpoints: int = 0
) -> Iterator[str]:
    """`odd` makes one line in a hundred a retry, an error line or another layout. `distinct` paths never fold."""
    draw = random.Random(7)
    names = ["".join(draw.choices(string.ascii_lowercase[6:], k=8)) for _ in range(endpoints)]
    for number in range(count):
        path = f"/{draw.choice(names)}" if names else draw.choice(_PATHS)
        if distinct:
            path = "/wiki/" + "".join(draw.choices(string.ascii_lowercase[6:], k=12))
        elif path.startswith("/api") and draw.random() < 0.5:
            path += f"/{draw.randrange(100_000)}"
        if draw.random() < 0.3:
            path += f"?page={draw.randrange(50)}"
        took = f"{draw.lognormvariate(-3, 1):.3f}"
        oddity = number // 100 % 3 if odd and number % 100 == 99 else None
        at = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1767225600 + number // 200))
        fields = {"ip": f"203.0.113.{draw.randrange(255)}", "at": at, "size": draw.randrange(50_000), "agent": _AGENT}
        template = _ERROR_LINE if oddity == 1 else _LAYOUTS["ltsv" if oddity == 2 else layout]
        yield template.format(path=path, took=took, upstream=f"0.001, {took}" if oddity == 0 else took, **fields)


def gvl_trace(turns: int, threads: int = 32) -> Iterator[str]:
    """Threads that take the lock in turn, each wanting it during the two turns before its own."""
    draw, now = random.Random(7), 0.0

    def change(tid: int, state: str) -> str:
        common = f'"pid": 100, "tid": {tid}, "ts": {now:.6f}'
        return f'  {{"ph": "E", {common}}},\n  {{"ph": "B", {common}, "name": "{state}"}},\n'

    yield "[\n" + change(0, "started_tracing")
    now += 1
    yield change(0, "waiting")
    for turn in range(turns + 2):
        yield change(1 + (turn + 2) % threads, "wants_gvl") if turn < turns else ""
        if turn >= 2:
            yield change(1 + turn % threads, "running")
            now += draw.expovariate(1 / 20)
            yield change(1 + turn % threads, "waiting")
    yield change(0, "stopped_tracing")
    yield '  {"ph": "M", "pid": 100, "tid": 0, "name": "thread_name", "args": {"name": "Main Thread"}}\n]\n'


def repeated(capture: str, megabytes: int) -> Iterator[str]:
    """A small real capture, over and over."""
    data = (DATA / capture).read_bytes()
    text = (gzip.decompress(data) if capture.endswith(".gz") else data).decode()
    for _ in range(megabytes * 1_000_000 // len(text)):
        yield text


def stackprof_json(samples: int) -> Iterator[str]:
    """Deep raw stacks over a few thousand frames, as a Rails profile has."""
    draw = random.Random(7)
    ids = [0x7F0000000000 + 40 * number for number in range(3000)]
    frames = {
        each: {"name": f"Class{each % 997}#method{each}", "file": "app.rb", "samples": 0, "total_samples": 0}
        for each in ids
    }
    stacks = [ids[:100] + draw.sample(ids[100:], draw.randrange(5, 30)) for _ in range(2000)]
    raw = []
    for stack in draw.choices(stacks, k=samples):
        raw += [len(stack), *stack, 1]
        frames[stack[-1]]["samples"] += 1
        for each in stack:
            frames[each]["total_samples"] += 1
    header = {"version": 1.2, "mode": "cpu", "interval": 1000, "samples": samples, "gc_samples": 0, "missed_samples": 0}
    yield json.dumps({**header, "frames": frames, "raw": raw})


def written(path: Path, pieces: Iterator[str]) -> Path:
    with path.open("w", buffering=1 << 20) as file:
        file.writelines(pieces)
    return path


def rails_log(count: int) -> Iterator[str]:
    """The requests of a real Redmine log with new ids and times, four at a time."""
    requests = defaultdict(list)
    for line in gzip.decompress((DATA / "incidents/redmine-1/before/production.log.gz").read_bytes()).splitlines():
        tag, message = re.fullmatch(r".*? : \[(\w+)\] (.*)", line.decode()).groups()
        requests[tag].append(message)
    draw, patterns = random.Random(1), ["\n".join(lines) for lines in requests.values()]

    def request(now: datetime) -> list[str]:
        prefix = f"I, [{now:%FT%T.%f} #{4000 + draw.randrange(4)}]  INFO -- : [{draw.getrandbits(128):032x}] "
        slower = 1 + draw.expovariate(3)
        text = re.sub(r" at \S+ \S+", f" at {now:%F %T}", draw.choice(patterns))
        text = re.sub(r"(?<= in )\d+(?=ms)", lambda found: str(round(int(found[0]) * slower)), text)
        text = re.sub(r"(?<=/issues/)\d+", str(draw.randrange(10**6)), text)
        return [f"{prefix}{message}\n" for message in text.split("\n")]

    for first in range(0, count, 4):
        group = [request(datetime(2026, 1, 1) + timedelta(seconds=first / 50)) for _ in range(4)]
        yield from map("".join, zip_longest(*group, fillvalue=""))
