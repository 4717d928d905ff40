"""Captures afresh with the real tools, and gates the result."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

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
