"""Each threshold, with a synthetic capture a little below it and one a little above."""

import pytest

from tests.helpers import findings
from tests.synthetic.logs import line


def calls(**counts):
    """An `strace -c` table, with the calls that any Ruby makes. A pair is calls and errors."""
    usual = dict.fromkeys(("read", "write", "close", "mmap", "brk", "ioctl", "fcntl", "lseek", "openat"), 10)
    rows = {name: each if isinstance(each, tuple) else (each, 0) for name, each in (usual | counts).items()}
    rows["total"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    body = [f"  1.00    0.001000           1 {n:9} {errors or '':9} {name}\n" for name, (n, errors) in rows.items()]
    rule = "------ ----------- ----------- --------- --------- ----------------\n"
    return "".join(["% time     seconds  usecs/call     calls    errors syscall\n", rule, *body[:-1], rule, body[-1]])


def stacks(frame, percent, samples=1000):
    """Folded stacks, in which the rest is spread evenly."""
    others = (f"main;Work#step{number} {(100 - percent) * samples // 2000}\n" for number in range(20))
    return f"main;{frame} {percent * samples // 100}\n" + "".join(others)


def log(count, odd, total=1000):
    return odd * count + line() * (total - count)


def rails(repeats, each_ms, total_ms):
    query = f'[{{0}}]   Item Load ({each_ms:.1f}ms)  SELECT "items".* FROM "items" WHERE "items"."id" = 1\n'
    request = (
        '[{0}] Started GET "/a" for 127.0.0.1 at 2026-01-01 00:00:00 +0000\n'
        "[{0}] Processing by ItemsController#index as HTML\n"
        f"{query * repeats}[{{0}}] Completed 200 OK in {total_ms}ms (ActiveRecord: {repeats * each_ms:.1f}ms)\n"
    )
    return "".join(request.format(f"{number:032x}") for number in range(1, 11))


def queued(upstream_s, inside_s):
    return line(tail=f" rt={upstream_s:.3f} urt={upstream_s:.3f} runtime={inside_s:.6f}") * 100


def vmstat(idle=50, steal=0, ready=1):
    head = " r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st\n"
    row = f" {ready} 0 0 100 100 100 0 0 0 0 10 10 {100 - idle - steal} 0 {idle} 0 {steal}\n"
    return "procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu-----\n" + head + row * 11


def ps(first_mb, last_mb):
    sizes = (round((first_mb + (last_mb - first_mb) * step / 19) * 1e6 / 1024) for step in range(20))
    return "".join(f"{1767225600 + step}\n  PID   RSS COMMAND\n  100 {kb} puma\n" for step, kb in enumerate(sizes))


def step(ms_before, ms_after):
    return "".join(line(seconds=(ms_after if n >= 500 else ms_before) / 1000, second=n // 10) for n in range(1000))


RETRY, SLOW_CLIENT = line(tail=" 0.010 0.001, 0.009"), line(tail=" 0.200 0.010")
CASES = {
    "getpid-storm: calls": (calls(getpid=900), calls(getpid=1100)),
    "getpid-storm: share": (calls(getpid=4500, read=5500), calls(getpid=5500, read=4500)),
    "thread-churn: threads": (calls(clone3=180, madvise=180), calls(clone3=220, madvise=220)),
    "thread-churn: ended": (calls(clone3=1000, madvise=450), calls(clone3=1000, madvise=550)),
    "load-path-search: misses": (calls(openat=(460, 450)), calls(openat=(560, 550))),
    "load-path-search: for each hit": (calls(openat=(5500, 4500)), calls(openat=(6500, 5500))),
    "timezone-stat-storm: stats": (calls(newfstatat=450), calls(newfstatat=550)),
    "timezone-stat-storm: share": (calls(newfstatat=2700, read=7300), calls(newfstatat=3400, read=6600)),
    "hot-frame: share": (stacks("Report#build", 18), stacks("Report#build", 22)),
    "gc-pressure: share": (stacks("(garbage collection)", 18), stacks("(garbage collection)", 22)),
    "regexp-backtracking: share": (stacks("Regexp#match?", 36), stacks("Regexp#match?", 44)),
    "upstream-retries: share": (log(4, RETRY), log(6, RETRY)),
    "upstream-retries: count": (log(2, RETRY, 100), log(3, RETRY, 100)),
    "slow-clients: share": (log(11, SLOW_CLIENT), log(15, SLOW_CLIENT)),
    "slow-clients: count": (log(4, SLOW_CLIENT, 60), log(5, SLOW_CLIENT, 60)),
    "static-through-ruby: share": (log(45, line("/app.css")), log(55, line("/app.css"))),
    "static-through-ruby: count": (log(18, line("/app.css"), 100), log(22, line("/app.css"), 100)),
    "latency-shift: ratio": (step(100, 133), step(100, 150)),
    "latency-shift: time": (step(2, 4), step(2, 6)),
    "n-plus-one: repeats": (rails(9, 1, 20), rails(10, 1, 20)),
    "slow-query: time": (rails(1, 45, 60), rails(1, 55, 60)),
    "slow-query: share": (rails(1, 72, 200), rails(1, 88, 200)),
    "request-queueing: share": (queued(0.2, 0.128), queued(0.2, 0.112)),
    "request-queueing: time": (queued(0.02, 0.002), queued(0.024, 0.002)),
    "cpu-starvation: steal": (vmstat(steal=9), vmstat(steal=11)),
    "cpu-starvation: busy": (vmstat(idle=12, ready=9), vmstat(idle=8, ready=9)),
    "cpu-starvation: run queue": (vmstat(idle=1, ready=3), vmstat(idle=1, ready=5)),
    "memory-growth: bytes": (ps(100, 128), ps(100, 136)),
    "memory-growth: share": (ps(1000, 1130), ps(1000, 1170)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_finding_begins_at_its_threshold(case):
    name = case.partition(":")[0]
    assert [name in findings("-", stdin=capture) for capture in CASES[case]] == [False, True]


def test_repeats_that_cost_little_are_only_suspected():
    confidences = [findings("-", stdin=rails(10, 1, ms))["n-plus-one"]["confidence"] for ms in (110, 90)]
    assert confidences == ["suspected", "confirmed"]
