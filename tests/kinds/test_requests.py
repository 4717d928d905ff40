import itertools
import random
import string

import pytest

from rubyperf_analysis.kinds.requests import folding, reducing
from rubyperf_analysis.loading.files import reduce_file
from rubyperf_analysis.source import stream
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, refusal, row, summarize
from tests.synthetic.logs import line

FOLDED = {
    "/users/42?tab=1": "/users/:id",
    "/users/42/orders/7.json": "/users/:id/orders/:id.json",
    "/posts/12-a-title": "/posts/:id",
    "/orders/f81d4fae-7dec-11d0-a765-00a0c91e6bf6/pay": "/orders/:id/pay",
    "/commit/6518093d07dbf924a6048457861e02ec39235bc0": "/commit/:id",
    "/commit/a3f9c2e": "/commit/:id",
    "/e/01ARZ3NDEKTSV4RRFFQ69G5FAV": "/e/:id",
    "/customers/cus_N4ffrFe9bt2hNb5oRZ": "/customers/:id",
    "/unsubscribe/ann@example.com": "/unsubscribe/:id",
    "/assets/application-7d9c1e0b5a3f4c2d8e6f7a1b9c0d2e3f.css": "/assets/application-:digest.css",
    "/assets/admin-4f2a9c1e.js.map": "/assets/admin-:digest.js.map",
    "/vite/index-BxK3a9Zq.js": "/vite/index-:digest.js",
    "/ban/ip=198.51.100.2": "/ban/ip=:id",
    "/reset%3Ftoken=abc": "/reset",
    "/reset&token=abc": "/reset",
    "http://example.test/wiki/absolute": "/wiki/absolute",
}
KEPT = [
    "/api/v1/users",
    "/specs.4.8.gz",
    "/2fa",
    "/oauth2/callback",
    "/js/user-settings.js",
    "/feedback",
    "/s3/i18n",
    "/decade1",
]


def endpoints(paths, *args):
    return {each["endpoint"] for each in summarize("-", *args, stdin="".join(map(line, paths)))["rows"]}


@pytest.mark.parametrize(("path", "endpoint"), [*FOLDED.items(), *zip(KEPT, KEPT, strict=True)])
def test_ids_fold_and_names_do_not(path, endpoint):
    assert endpoints([path]) == endpoints([path], "--group", "/other") == {endpoint}


def test_group_takes_routes_and_regular_expressions_first_match_first():
    paths = ["/wiki/Ruby", "/wiki/GVL", "/users/1", "/users/2/edit", "/gems/a/b.gem", "/cart/9"]
    groups = ["/wiki/:title", "/users/1", "^/users/", "/gems/*"]
    assert endpoints(paths, *itertools.chain(*(("--group", each) for each in groups))) == {*groups, "/cart/:id"}
    assert "regular expression" in refusal("summarize", "-", "--group", "(", stdin=line())


def words(count, seed=1):
    draw = random.Random(seed)
    return ["".join(draw.choices(string.ascii_lowercase[6:], k=9)) for _ in range(count)]


@pytest.mark.parametrize("status", [404, 301])
def test_scanner_noise_does_not_blow_up_the_table(status):
    noise = [line(f"/{word}/shell.php", 0.001, status=status) for word in words(3000)]
    summary = summarize("-", stdin="".join([*noise, *[line("/products", 0.02)] * 50, line("/export", 30)]))
    assert len(summary["rows"]) <= 25
    assert sum(each["count"] for each in summary["rows"]) == 3051
    assert (row(summary, endpoint="/products")["count"], row(summary, endpoint="/export")["max_s"]) == (50, 30)


def test_rows_stay_exact_when_rare_endpoints_go_to_disk(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 40_000)
    monkeypatch.setattr(folding, "MOST_ENDPOINTS", 100)
    monkeypatch.setattr(reducing, "_PENDING_ROWS", 100)
    # At first rarer and cheaper than the rest, so that it is spilled before it proves to be busy.
    lines = [
        line("/late", 0.001),
        *(line(f"/wiki/{word}", 0.005) for word in words(2000)),
        *[line("/late", 0.003)] * 30,
    ]
    summary = summarize("-", stdin="".join(lines))
    assert (row(summary, endpoint="/late")["count"], row(summary, endpoint="/late")["total_s"]) == (31, 0.091)
    assert sum(each["count"] for each in summary["rows"]) == summary["totals"]["requests"] == 2031
    assert summary["rows"][0]["endpoint"] == "/wiki/*"


def test_a_long_trend_is_binned_alike_in_one_batch_and_in_many(monkeypatch, tmp_path):
    log = tmp_path / "access.log"
    log.write_text("".join(line("/a", 0.002, second=second) for second in range(3000)))
    monkeypatch.setattr(reducing, "_TREND_CELLS", 100)
    monkeypatch.setattr(reducing, "_PENDING_ROWS", 10)
    for chunk_bytes in (stream.CHUNK_BYTES, 8000):
        monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
        (summary,) = reduce_file(*locate([log]), ReadOptions())
        assert summary.tables["span"]["bin_s"].item() == 32
        assert summary.tables["trend"]["count"].to_list() == [32] * 93 + [24]


def test_since_and_until_compare_real_times():
    tokyo = line(seconds=1).replace("00:00:00 +0000", "09:00:30 +0900")
    log = tokyo + line(seconds=2, second=10) + line(seconds=4, second=60)
    window = ("--since", "2025-12-31T19:00:20-05:00", "--until", "2026-01-01T00:01:00Z")
    assert summarize("-", *window, stdin=log)["totals"]["total_s"] == 1
    naive = summarize("-", "--since", "2026-01-01 09:00:45", stdin=log)
    assert naive["totals"]["total_s"] == 4
    assert "UTC+09:00" in naive["warnings"][0]


def test_errors_are_unknown_without_a_status():
    summary = summarize(DATA / "timings/ab-c4-gnuplot.tsv")
    assert summary["totals"]["errors"] is summary["totals"]["error_rate"] is summary["rows"][0]["errors"] is None


def test_an_empty_window_is_refused_with_the_time_that_the_log_has():
    said = refusal("summarize", DATA / "nginx/combined-rt.log", "--since", "2031-01-01T00:00Z")
    assert "from 2026-12-25T05:25:53+00:00 to 2026-12-25T05:26:01+00:00" in said


def test_a_route_from_rails_routes_matches_and_an_idle_group_is_reported():
    route = "/wiki/:title/edit(.:format)"
    summary = summarize(
        "-", "--group", route, "--group", "/nothing", stdin=line("/wiki/A/edit") + line("/wiki/B/edit.json")
    )
    assert row(summary, endpoint=route)["count"] == 2
    assert [text.split()[1] for text in summary["warnings"]] == ["/nothing"]
