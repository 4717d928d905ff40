"""The findings on calls, on real captures and their healthy twins."""

import pytest

from tests.helpers import DATA, findings, summarize

TIMEZONE = "timezone-stat-storm"


def table(**calls):
    """A synthetic strace table, in which nothing failed."""
    rows = "".join(f"{count} {name}\n" for name, count in {**calls, "total": sum(calls.values())}.items())
    return f"errors calls syscall\n{rows}"


@pytest.mark.parametrize(
    ("capture", "name", "confidence", "evidence"),
    [
        ("strace/story/ruby-2.4.1-tz-unset-raw.txt", TIMEZONE, "confirmed", "399 of 726"),
        ("strace/story/ruby-2.6.6-tz-unset-summary.txt", TIMEZONE, "suspected", "does not name the path"),
        ("strace/pasted-from-blog.txt", TIMEZONE, "suspected", "400,075 of 401,255"),
        ("ltrace/pasted-from-blog.txt", TIMEZONE, "suspected", "300,000 of 1,122,052"),
        ("ltrace/story/ruby-2.4.1-tz-unset-raw-with-syscalls.txt.gz", TIMEZONE, "suspected", "system calls to match"),
        ("strace/boot-load-path-long-summary.txt", "load-path-search", "suspected", "2,472 open and stat calls failed"),
        ("strace/boot-load-path-long-raw.txt.gz", "load-path-search", "confirmed", "failed with ENOENT"),
        ("pathologies/getpid-storm/problem.strace-c.txt", "getpid-storm", "confirmed", "102,940"),
        ("pathologies/getpid-storm/problem.strace.gz", "getpid-storm", "confirmed", "6,144"),
        ("pathologies/file-watching/problem.strace-c.txt", "file-watching", "suspected", "91,800"),
        ("pathologies/file-watching/problem.strace.gz", "file-watching", "confirmed", "300 source files, about 20"),
        ("pathologies/thread-churn/problem.strace-c.txt", "thread-churn", "suspected", "3,001"),
        ("pathologies/thread-churn/problem.strace.gz", "thread-churn", "confirmed", "301 threads"),
        ("pathologies/thread-churn/hidden-by-thread-cache.strace-c.txt", "thread-churn", "suspected", "3,001"),
    ],
)
def test_a_problem_raises_its_finding_alone(capture, name, confidence, evidence):
    (found,) = findings(DATA / capture).values()
    assert (found["id"], found["confidence"]) == (name, confidence)
    assert evidence in found["evidence"]
    assert ("confirm" in found) == (confidence == "suspected")


OF_OTHER_KINDS = {"gvl-saturation", "gc-pressure"}
HEALTHY = [
    path
    for pattern in (
        "pathologies/*/healthy.strace*",
        "strace/healthy-*",
        "strace/story/*-utc-*",
        "strace/story/*2.7.2*",
        "strace/boot-load-path-[as]*",
    )
    for path in sorted(DATA.glob(pattern))
    if path.suffix != ".json"
]


@pytest.mark.parametrize("capture", HEALTHY, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_healthy_capture_rules_every_finding_out(capture):
    got = summarize(capture)
    assert got["findings"] == []
    assert got["not_checked"].keys() <= OF_OTHER_KINDS


def test_ltrace_rules_out_the_storm_on_ruby_2_7_and_nothing_else():
    got = summarize(DATA / "ltrace/story/ruby-2.7.2-tz-unset-summary.txt")
    assert not got["findings"]
    assert got["not_checked"].keys() - OF_OTHER_KINDS == {
        "load-path-search",
        "getpid-storm",
        "file-watching",
        "thread-churn",
    }


@pytest.mark.parametrize(
    ("trace", "name", "reason"),
    [
        (table(newfstatat=50), TIMEZONE, "too few"),
        (table(write=5000, close=100), TIMEZONE, "filtered"),
        (table(newfstatat=2000, futex=18000), TIMEZONE, "only a raw trace"),
        (table(getpid=5000), "getpid-storm", "filtered"),
        ("calls syscall\n5000 openat\n5000 total\n", "load-path-search", "no errors column"),
        ("errors calls syscall\n5000 openat\n", "load-path-search", "missing"),
    ],
)
def test_silence_is_not_taken_for_health(trace, name, reason):
    got = summarize("-", stdin=trace)
    assert not got["findings"]
    assert reason in got["not_checked"][name]


@pytest.mark.parametrize(
    "trace", [table(clone3=300, futex=9000, madvise=2), table(clone=300, wait4=300, munmap=900)], ids=["pool", "forks"]
)
def test_pools_and_forks_are_no_thread_churn(trace):
    assert not findings("-", stdin=trace)


def test_many_short_processes_are_no_storm():
    start = 'execve("/bin/date", [], 0x1) = 0\nopen("/etc/localtime", O_RDONLY) = -1 ENOENT (No such file)\n'
    assert not findings("-", stdin=start * 200)


def test_perf_confirms_the_storm_only_where_stacks_link_stat_to_the_time_zone():
    def confidence(name):
        (capture,) = (path for path in DATA.glob(f"perf/story/{name}*") if path.suffix != ".json")
        return findings(capture).get(TIMEZONE, {}).get("confidence")

    assert confidence("ruby-2.4.1-tz-unset-dwarf-script") == "confirmed"
    assert confidence("ruby-2.4.1-tz-unset-report") == "suspected"
    assert confidence("ruby-2.4.1-tz-utc-dwarf-script") is None
