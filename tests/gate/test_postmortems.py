"""The gates that keep the five postmortems fixed: each fails on the capture before, and passes on the one after."""

import pytest

TZ = {"forbid": ["timezone-stat-storm"]}
STATS = {**TZ, "per": 100_000, "operation": "Time.new", "max": {"newfstatat.calls": 0.01}}
IO_WAIT = {"max": {"puma srv tp *.wait_p99": "20ms"}}

FIXES = {
    "tz-strace-table": ("strace/story/ruby-2.4.1-tz-{}-summary.txt", "unset", "utc", STATS),
    "tz-strace-raw": ("strace/story/ruby-2.4.1-tz-{}-raw.txt", "unset", "utc", TZ),
    "tz-perf": ("perf/story/ruby-2.4.1-tz-{}", "unset-script.txt.gz", "utc-script.txt", TZ),
    "tz-benchmark": ("perf/story/ruby-2.4.1-tz-{}-benchmark-bm.txt", "unset", "utc", {"max": {"Time.new.mean": 0.3}}),
    "ruby-2.5-strace": ("strace/story/ruby-{}-tz-unset-summary.txt", "2.5.7", "2.7.2", STATS),
    "ruby-2.6-strace": ("strace/story/ruby-{}-tz-unset-summary.txt", "2.6.6", "2.7.2", STATS),
    # TZ saves system calls and no library calls, so ltrace shows only the fix in Ruby itself.
    "ruby-2.6-ltrace": ("ltrace/story/ruby-{}-tz-unset-summary.txt", "2.6.6", "2.7.2", TZ),
    "ruby-2.6-perf": ("perf/story/ruby-{}", "2.6.6-tz-unset-script.txt.gz", "2.7.2-tz-unset-script.txt", TZ),
    # Here the captures show that the fix is to turn out-of-band GC off.
    "unicorn-saturated": ("unicorn-gc/saturated/{}/*.log.gz", "oob", "normal", {"max": {"p50": "60ms"}}),
    "unicorn-paced": ("unicorn-gc/paced/{}/*.log.gz", "disable-oob", "normal", {"max": {"p99": "50ms"}}),
    "gvl-ractor": (
        "gvl/story/{}",
        "case3-cpu-and-io.json",
        "case4-cpu-in-ractor.json.gz",
        {"forbid": "gvl-starvation"},
    ),
    "gvl-timeslice": ("gvl/story/case3-ruby34-{}.json.gz", "default-timeslice", "timeslice-10ms", IO_WAIT),
    "gem-server-nginx": (
        "nginx/story/gem-server-loopback-{}.log.gz",
        "before",
        "after",
        {"forbid": ["static-through-ruby", "no-keepalive"], "max": {"GET /specs.4.8.gz.p95": "5ms"}},
    ),
    "gem-server-merge": (
        "stackprof/story/merge-{}.dump",
        "before",
        "after",
        {"max": {"total_s": "500ms", "Array#include?.total_share": "5%"}, "allow_absent": True},
    ),
}


@pytest.mark.parametrize("fix", FIXES)
def test_before_fails_and_after_passes(rubyperf, fix):
    pattern, before, after, gate = FIXES[fix]
    with pytest.raises(AssertionError):
        rubyperf.check("../../data/" + pattern.format(before), **gate)
    rubyperf.check("../../data/" + pattern.format(after), **gate)


# The gem server's fixes speed up some endpoints and leave the rest in doubt, and a shorter timeslice is no cure.
@pytest.mark.parametrize("fix", sorted(FIXES.keys() - {"gem-server-nginx", "gvl-timeslice"}))
def test_undoing_the_fix_is_a_regression(rubyperf, fix):
    pattern, before, after, _ = FIXES[fix]
    with pytest.raises(AssertionError, match="Worse"):
        rubyperf.check("../../data/" + pattern.format(before), baseline="../../data/" + pattern.format(after))
