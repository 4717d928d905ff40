from datetime import UTC, datetime

import polars as pl
import pytest

from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.loading.readings import read_host_metrics
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA


def readings_at(path):
    return read_host_metrics(gather(locate(path), ReadOptions()))


def test_each_host_keeps_its_own_readings():
    pumas = readings_at(DATA / "production/pg-02/during").filter(role="web")
    assert pumas.filter(host="web-1").height == 67  # by grep
    assert pumas.filter(host="web-2")["cpu_cores"].mean() == pytest.approx(0.19064, rel=1e-4)  # by awk


@pytest.mark.parametrize(
    "capture",
    [
        "Linux 6.1.0 (web1) \t2026-12-30 \t_x86_64_\t(2 CPU)\n# Time UID PID RSS Command\n00:00:05 1 9 400 ruby\n",
        "top - 00:00:05 up 41 min,  0 user,  load average: 4.97, 7.87, 10.55\n",
    ],
)
def test_a_clock_without_a_zone_or_a_date_takes_the_log_s(capture, tmp_path):
    request = '10.0.0.1 - - [29/Dec/2026:23:59:5{} +0900] "GET / HTTP/1.1" 200 0 "-" "curl"\n'
    (tmp_path / "access.log").write_text("".join(map(request.format, range(5))))
    (tmp_path / "capture").write_text(capture)
    assert readings_at(tmp_path)["time"].to_list() == [datetime(2026, 12, 29, 15, 0, 5, tzinfo=UTC)]


def test_without_series_the_table_is_empty_but_has_its_columns():
    readings = readings_at(DATA / "rails/lograge-json.log")
    assert readings.filter(pl.col("queue_size") > 0).select("time", "host", "role").is_empty()
