import subprocess
import sys

import pandas as pd
import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, summarize

LOG = DATA / "nginx/combined-rt-urt.log"


def test_every_public_name_is_there():
    assert all(callable(getattr(rp, name)) for name in rp.__all__)


def test_requests_have_proper_dtypes():
    requests = rp.read_nginx(LOG)
    assert len(requests) == 203
    assert requests.time[0] == pd.Timestamp("2026-12-25T05:25:53Z")
    dtypes = requests.dtypes[["method", "endpoint", "status", "upstream_s"]].astype(str).tolist()
    assert dtypes == ["category", "category", "Int64", "Float64"]


def test_a_trace_agrees_with_the_command_line():
    trace, summary = rp.load(LOG), summarize(LOG)
    assert trace.totals == summary["totals"]
    assert trace.table.endpoint.tolist() == [each["endpoint"] for each in summary["rows"]]
    assert [each.id for each in trace.findings] == [each["id"] for each in summary["findings"]]


def test_a_bare_dataframe_warns_of_what_was_skipped():
    with pytest.warns(rp.RubyperfWarning, match="Skipped 24 lines"):
        rp.read_nginx(DATA / "nginx/docker-compose-prefix-with-error-lines.log")


def test_events_of_several_files_name_their_source():
    requests = rp.read_nginx([LOG, DATA / "nginx/ltsv-isucon.log"])
    assert requests.source.value_counts().tolist() == [203, 203]


def test_misuse_raises_our_own_errors():
    with pytest.raises(rp.UsageError, match="not strace"):
        rp.read_strace(LOG)
    with pytest.raises(rp.UsageError, match="load_all"):
        rp.load([LOG, DATA / "strace/healthy-raw.txt"])
    with pytest.raises(rp.UsageError, match="no option 'sinse'"):
        rp.load(LOG, sinse="2026-01-01")
    with pytest.raises(rp.CaptureError, match=r"missing\.log"):
        rp.load("missing.log")


def test_summarize_imports_nothing_heavy():
    files = [LOG, DATA / "strace/healthy-raw.txt", DATA / "gvl/story/case3-cpu-and-io.json", DATA / "perf/story"]
    script = (
        "import sys; from rubyperf_analysis.cli import cli; cli(sys.argv[1:], standalone_mode=False);"
        "print(*{'pandas', 'scipy', 'matplotlib', 'plotly', 'distributed'} & sys.modules.keys(), '.')"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "summarize", *files], capture_output=True, text=True, check=True
    )
    assert result.stdout.splitlines()[-1] == "."


def test_columns_keeps_only_those():
    log = DATA / "nginx/combined-rt-urt.log"
    wanted = ["endpoint", "latency_s"]
    assert rp.read_nginx(log, columns=wanted).equals(rp.read_nginx(log)[wanted])
    with pytest.raises(rp.UsageError, match="latency_s"):
        rp.read_nginx(log, columns=["latency"])
