"""The pytest fixture, on the captures of the five postmortems and on fresh ones from the real tools."""

import os
import shutil
import subprocess
from pathlib import Path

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

# localtime(3), unlike Ruby's own Time, looks at /etc/localtime on every call while TZ is unset.
STORM = """
require "fiddle"
localtime = Fiddle::Function.new(Fiddle::Handle::DEFAULT["localtime"], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_VOIDP)
now = [Time.now.to_i].pack("q")
5000.times { localtime.call(now) }
"""

# Allocations are counted, so that the result does not depend on the machine's speed.
LABELS = """
require "stackprof"
def fresh_label(n) = "item-#{n % 10}"
LABELS = Array.new(10) { |n| fresh_label(n) }
def kept_label(n) = LABELS[n % 10]
StackProf.run(mode: :object, raw: true, out: ARGV[1]) do
  2000.times { |n| [ARGV[0] == "fresh" ? fresh_label(n) : kept_label(n)] }
end
"""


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


def attempt(*command, **env):
    environment = {name: value for name, value in os.environ.items() if name != "TZ"} | env
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def need(*command, lacking):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    if (result := attempt(*command)).returncode:
        pytest.skip(f"{lacking}: {result.stderr.strip()[:200]}")


def test_strace_of_a_real_ruby(rubyperf, tmp_path):
    need(
        "ruby",
        "-rfiddle",
        "-e",
        "exit RUBY_PLATFORM.end_with?('linux', 'linux-gnu')",
        lacking="no glibc Ruby with fiddle",
    )
    need("strace", "-o", os.devnull, "true", lacking="ptrace is refused here")
    if not Path("/etc/localtime").exists():
        pytest.skip("there is no /etc/localtime")
    before, after = tmp_path / "unset.strace", tmp_path / "utc.strace"
    for path, env in ((before, {}), (after, {"TZ": "UTC"})):
        assert attempt("strace", "-f", "-c", "-o", path, "ruby", "-e", STORM, **env).returncode == 0
    gate = {"forbid": ["timezone-stat-storm"], "per": 5000, "max": {"*stat*.calls": 0.5}}

    rubyperf.check(after, baseline=before, **gate)
    with pytest.raises(AssertionError, match=r"(?s)over the limit of 0\.5.*timezone-stat-storm is forbidden.*Worse"):
        rubyperf.check(before, baseline=after, **gate)


def test_stackprof_of_a_real_ruby(rubyperf, tmp_path):
    need("ruby", "-rstackprof", "-e", "def three = 3", lacking="no Ruby 3 with stackprof")
    before, after = tmp_path / "fresh.dump", tmp_path / "kept.dump"
    for path in (before, after):
        assert attempt("ruby", "-e", LABELS, path.stem, path).returncode == 0
    gate = {"per": 2000, "operation": "label", "max": {"samples": 2.5}}

    rubyperf.check(after, baseline=before, **gate)
    with pytest.raises(AssertionError, match=r"(?s)samples per label is .* over the limit of 2\.5.*fresh_label"):
        rubyperf.check(before, baseline=after, **gate)
