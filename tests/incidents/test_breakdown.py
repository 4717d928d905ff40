"""The parts of a request add up to its time in the log, on both sides."""

import random
from statistics import mean

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, summarize
from tests.synthetic.service import traffic, write_logs


@pytest.mark.parametrize("seed", range(6))
def test_the_parts_add_up_whatever_the_synthetic_logs_say(tmp_path, seed):
    draw, logs, wanted = random.Random(seed), [("production.log", "access.log"), ("access.log",)][seed % 2], {}
    for side, column in (("before", "before_s"), ("after", "mean_s")):
        requests = traffic(200, seed=draw.random())
        for each in requests:
            each.queue_ms, each.client_ms = (draw.choice([0, 1, 300]) for _ in range(2))
            # Queries that run in the background can add up to more than the request.
            each.db_ms *= draw.choice([0, 1, 20])
            each.app_ms -= draw.choice([0, each.db_ms / 2])
            each.status = draw.choice([200, 200, 404, 500])
        write_logs(tmp_path / side, requests, logs)
        wanted[column] = mean(each.ms + each.queue_ms + each.client_ms for each in requests if each.path == "/search")
    table = rp.incident(tmp_path / "after", before=tmp_path / "before").breakdown
    own = table[table.endpoint.str.lower().str.contains("search")]
    assert {column: 1000 * own[column].sum() for column in wanted} == pytest.approx(wanted, abs=0.5)
    assert (own[list(wanted)] >= 0).all().all()


def test_a_file_that_nginx_took_over_adds_up_on_both_sides():
    before, after = (
        next(DATA.glob(f"nginx/story/gem-server-slow-link-{each}.log*[gz]")) for each in ("before", "after")
    )
    table = rp.incident(after, before=before).breakdown.query("endpoint == 'GET /specs.4.8.gz'")
    for column, log in (("before_s", before), ("mean_s", after)):
        (logged,) = [row["mean_s"] for row in summarize(log)["rows"] if row["endpoint"] == "/specs.4.8.gz"]
        assert table[column].sum() == pytest.approx(logged, rel=1e-3)
