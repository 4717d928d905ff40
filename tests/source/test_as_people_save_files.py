import bz2
import gzip
import lzma
import sys

import pytest

from rubyperf_analysis.source import stream
from tests.helpers import DATA, refusal, run, summarize, summary_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOG = DATA / "nginx/combined-rt-urt.log"
SAMPLES = [
    LOG,
    DATA / "nginx/ltsv-isucon.log",
    DATA / "nginx/json-unquoted-upstream.log",
    DATA / "strace/healthy-summary.txt",
    DATA / "strace/healthy-raw.txt",
    DATA / "gvl/story/case3-cpu-and-io.json",
    DATA / "perf/story/ruby-2.5.7-tz-utc-script.txt",
    DATA / "timings/wrk-latency.txt",
]
WAYS = {
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:333]) + gzip.compress(data[333:]),
    "gzip twice": lambda data: gzip.compress(gzip.compress(data)),
    "zstd frames": lambda data: zstd.compress(data[:333]) + zstd.compress(data[333:]),
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "PowerShell": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": lambda data: data.decode().encode("utf-16-be"),
    "colours": lambda data: b"".join(b"\x1b[32m" + line + b"\x1b[0m\n" for line in data.splitlines()),
    "blank lines around": lambda data: b"\n\n" + data + b"\n \n",
    "prompt": lambda data: b"deploy@web1:/srv/app$ cat capture\n" + data + b"deploy@web1:/srv/app$ \n",
    "code fence": lambda data: b"```\n" + data + b"```",
    "no last line end": lambda data: data.rstrip(b"\n"),
    "copytruncate hole": lambda data: b"\x00" * 5000 + data,
}


def figures(summary):
    findings = [(each["id"], each["confidence"], each["evidence"]) for each in summary["findings"]]
    return {"findings": findings} | {name: summary[name] for name in ("format", "totals", "rows", "warnings")}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
@pytest.mark.parametrize("way", WAYS)
def test_it_changes_nothing(sample, way):
    assert figures(summarize("-", stdin=WAYS[way](sample.read_bytes()))) == figures(summary_of(sample))


@pytest.mark.parametrize("chunk_bytes", [997, 4096])
def test_where_chunks_end_changes_nothing(chunk_bytes, monkeypatch):
    whole = figures(summarize(LOG))
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    assert figures(summarize(LOG)) == whole
    assert figures(summarize("-", stdin=gzip.compress(LOG.read_bytes().decode().encode("utf-16")))) == whole


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_cut_archive_is_read_up_to_the_cut(compress):
    packed = compress(LOG.read_bytes())
    summary = summarize("-", stdin=packed[: len(packed) * 2 // 3])
    assert 50 < summary["totals"]["requests"] < 203
    assert summary["partial"]
    assert "cut short" in summary["warnings"][0]


def test_a_failed_checksum_is_refused():
    packed = bytearray(gzip.compress(LOG.read_bytes()))
    packed[-6] ^= 1
    assert "damaged" in refusal("summarize", "-", stdin=bytes(packed))


def test_text_that_begins_like_zlib_is_text():
    result = run("summarize", "-", stdin=b"x^ is not compressed\n" + LOG.read_bytes())
    assert "204 lines read, 1 skipped" in result.stdout
