"""Cut files, input past the limits, and runs that are broken off."""

import gzip
import resource
import signal
import subprocess
import sys
import time
import zlib

import pytest

from rubyperf_analysis.common import limits
from rubyperf_analysis.outputs import writing
from tests.helpers import DATA
from tests.synthetic.logs import line

# Under a cap on the size of files, Python would leave cut bytecode behind, which breaks every later import.
COMMAND = [sys.executable, "-B", "-m", "rubyperf_analysis"]
LOG = DATA / "nginx/combined-rt-urt.log"
MEMORY_CAP = 3 << 30
CPU_CAP_S = 30


def capped(*args, file_bytes=resource.RLIM_INFINITY, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *map(str, args)], preexec_fn=cap, text=True, **options)


def endless(start, filler):
    """A small gzip file that unpacks to 8 GB."""
    return gzip.compress(start) + zlib.compress(filler * (64 * limits.MIB // len(filler)), 9, wbits=31) * 128


PAST_A_LIMIT = {
    "line": (lambda: endless(line().encode() * 3, b"a"), "longer than the limit"),
    "document": (
        lambda: endless(b'{"version":1.2,"mode":"cpu","interval":1000,"samples":1,"frames":{"', b"a"),
        "limit",
    ),
    "nesting": (lambda: b"\x04\x08{\x06:\x0cversion" + b"[\x06" * 100_000, "nest"),
    "declared length": (lambda: b"\x04\x08{\x06:\x0cversion[\x04\xff\xff\xff\x3f", "cut|declare"),
    "stack": (lambda: b"a;b 1\n" + b"f;" * (limits.STACK_FRAMES + 1) + b"g 1\n", "limit"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_under_a_cap(limit, tmp_path):
    make, words = PAST_A_LIMIT[limit]
    (path := tmp_path / "input").write_bytes(make())
    result = capped("summarize", path)
    assert result.returncode == 2, result.stderr
    assert result.stderr.startswith(f"rubyperf: {path}: ")
    assert any(word in result.stderr for word in words.split("|"))


@pytest.mark.parametrize("pause_s", [0, 1], ids=["working", "waiting for input"])
def test_ctrl_c_ends_cleanly(tmp_path, pause_s):
    args = [*COMMAND, "summarize", "-", "--save", tmp_path / "saved.json"]
    with subprocess.Popen(args, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # More than a chunk: once it is written, the reader has started and waits for the rest.
        process.stdin.write(LOG.read_bytes() * 800)
        process.stdin.flush()
        time.sleep(pause_s)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert process.stderr.read() == b"rubyperf: interrupted\n"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_closed_pipe_ends_quietly(flags):
    with subprocess.Popen(
        [*COMMAND, "summarize", LOG, *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = capped("summarize", LOG, stdout=full)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    "args", [("summarize", LOG, "--save"), ("export", LOG, "--to", "parquet", "-o"), ("report", LOG, "-o")]
)
def test_a_full_disk_leaves_no_half_written_file(args, tmp_path):
    result = capped(*args, tmp_path / "output", file_bytes=1000)
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing.open_replacement(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept", "old")]
