"""The request table. What is expected of a real capture is taken from its text with plain patterns."""

import gzip
import random
import re
import stat
import time
from pathlib import Path

import polars as pl
import pytest

from rubyperf_analysis.api.functions import read_captures
from rubyperf_analysis.common import spool
from rubyperf_analysis.loading.hosts import name_hosts
from rubyperf_analysis.loading.request_table import COLUMNS, PARTS, build_request_table
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA
from tests.synthetic.logs import START, line, rails_request, write

TENANT = DATA / "production/pg-20/after"
LOGS = ("lb/access.log.gz", "web-1/production.log.gz", "web-2/production.log.gz")


def text_of(path):
    return gzip.decompress(path.read_bytes()).decode()


def table_of(paths, *, keeps_requests=True):
    return build_request_table(read_captures(paths, ReadOptions(keeps_requests=keeps_requests)))


def rows_of(paths):
    return table_of(paths).rows.collect()


@pytest.fixture(scope="module")
def table():
    return table_of([TENANT / log for log in LOGS])


def test_a_request_is_one_row_with_what_both_logs_say(table):
    pattern = r'(?m)^(\S+) .* "[A-Z]+ (\S+) .* rt=(\S+) .* urt="(\S+)" .* rid=(\w+)$'
    outer = {found[4]: found for found in re.findall(pattern, text_of(TENANT / LOGS[0]))}
    inner = {
        request_id: (host, number, int(ms) / 1000)
        for host in ("web-1", "web-2")
        for number, text in enumerate(text_of(TENANT / host / "production.log.gz").split("\n"), 1)
        for request_id, ms in re.findall(r"\[(\w{32})\] Completed .* in (\d+)ms", text)
    }
    rows = table.rows.collect()
    assert (rows.columns, rows.height, len(inner)) == ([*COLUMNS, *table.fields], len(outer), 249)
    assert rows["time"].is_sorted()
    for row in rows.iter_rows(named=True):
        client, path, latency, upstream, _ = outer[row["request_id"]]
        assert (row["client"], row["latency_s"], row["proxied"]) == (client, float(latency), upstream != "-")
        assert row["project"] == (re.findall(r"^/projects/([\w-]+)", path) or [None])[0]
        if row["proxied"]:
            assert (row["host"], row["line"], row["action_s"]) == inner[row["request_id"]]
            assert row["queue_s"] == pytest.approx(max(min(float(upstream), float(latency)) - row["action_s"], 0))


def test_templates_go_with_their_requests(table):
    logged = sum(text_of(TENANT / log).count("Rendered issues/index.html.erb") for log in LOGS[1:])
    joined = table.templates.filter(template="issues/index.html.erb").join(table.rows, on="row").collect()
    assert (joined.height, set(joined["endpoint"])) == (logged, {"IssuesController#index"})


def test_without_ids_the_same_pairs_are_found_by_path_and_time(table, tmp_path):
    for log in LOGS:
        write(tmp_path / log.removesuffix(".gz"), [re.sub(r" rid=\w+", "", text_of(TENANT / log))])
    told = ["request_id", "host", "endpoint", "latency_s", "queue_s"]
    with_ids, without = (
        set(each.filter("proxied").select(told).rows()) for each in (table.rows.collect(), rows_of(tmp_path))
    )
    assert len(without) == 249
    assert len(with_ids & without) >= 0.98 * 249


def test_records_that_were_not_kept_are_read_again(table):
    assert table_of([TENANT / log for log in LOGS], keeps_requests=False).rows.collect().equals(table.rows.collect())


def test_past_a_bound_the_rows_go_to_private_files(table, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    assert rows_of([TENANT / log for log in LOGS]).equals(table.rows.collect())
    files = [folder := Path(spool._make_folder().name), *folder.iterdir()]
    assert files[1:]
    assert not any(file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for file in files)


def test_unicorn_s_log_is_the_inside_of_nginx_s_requests():
    folder = DATA / "production/isu-17/during"
    rows = rows_of([folder / "access.log.gz", *folder.glob("unicorn.log*")])
    outer = text_of(folder / "access.log.gz")
    assert (rows.height, rows["action_s"].count()) == (outer.count("\n"), len(re.findall(r'urt="\d', outer)))


def test_what_only_the_balancer_saw_gets_its_action_and_host(tmp_path):
    """Synthetic."""
    outer = [
        line(
            f"/orders/{n}",
            second=n,
            status=200 if n < 20 else 502,
            tail=f" rt=0.050 urt=0.050 upstream_addr=10.0.0.{n % 2}:80 rid={n:032x}",
        )
        for n in range(22)
    ]
    write(tmp_path / "lb/access.log", outer)
    for host in (0, 1):
        write(tmp_path / f"web{host}/production.log", [rails_request(n) for n in range(host, 20, 2)])
    lost = rows_of(tmp_path).filter("failed").select("host", "endpoint", "order", "app_s")
    assert lost.rows() == [("web0", "OrdersController#show", "20", 0.05), ("web1", "OrdersController#show", "21", 0.05)]


def test_a_log_in_another_zone_is_set_by_the_proxy_s_clock(tmp_path):
    """Synthetic. lograge's clock names no zone, and is nine hours ahead."""
    write(tmp_path / "access.log", [line(f"/orders/{n}", 0.05, second=n) for n in range(10)])
    clocks = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START + 9 * 3600 + n)) for n in range(11))
    pairs = "method=GET path=/orders/{} controller=OrdersController action=show status=200 duration=30.00 time={}\n"
    write(tmp_path / "production.log", [pairs.format(*each) for each in enumerate(clocks)])
    rows = rows_of(tmp_path)
    assert (rows.height, rows["queue_s"].count(), rows["time"].dt.epoch("s").max()) == (11, 10, START + 9)


def test_two_slugs_of_one_action_are_a_field(tmp_path):
    """Synthetic."""
    write(tmp_path / "log", [rails_request(n, path=f"/teams/{('red', 'blue')[n % 2]}/orders") for n in range(4)])
    rows = rows_of(tmp_path)
    assert (set(rows["route"]), set(rows["team"])) == ({"GET /teams/:slug/orders"}, {"red", "blue"})


@pytest.mark.parametrize("seed", range(4))
def test_the_parts_add_up_whatever_the_logs_say(seed, tmp_path):
    """Synthetic. Each figure is drawn apart from the others, so that they contradict each other, or is missing."""
    draw = random.Random(seed)
    labels = ["rt", *draw.sample(["urt", "uht", "runtime"], seed)]
    outer, inner = [], []
    for n in range(300):
        times = (
            f"{label}={draw.choice(['-', *[f'{draw.random():.3f}'] * 4]) if label != 'rt' else f'{draw.random():.3f}'}"
            for label in labels
        )
        outer += [line(f"/orders/{n}", second=n, tail=f" {' '.join(times)} rid={n:032x}")] * (draw.random() < 0.9)
        parts = (
            f"{name}: {draw.uniform(0, 500):.1f}ms" for name in ("Views", "ActiveRecord", "GC") if draw.random() < 0.8
        )
        inner += [rails_request(n, ms=draw.randrange(1000), parts=" | ".join([*parts, "Allocations: 5"]))] * (
            draw.random() < 0.9
        )
    rows = rows_of([write(tmp_path / "access.log", outer), write(tmp_path / "production.log", inner)])
    assert rows["latency_s"].count() == rows.height > 280
    assert rows.select((pl.sum_horizontal(PARTS) - pl.col("latency_s")).abs().max()).item() < 1e-8
    assert rows.select(pl.min_horizontal(PARTS).min()).item() >= 0


@pytest.mark.parametrize(
    "hosts",
    [
        {"lb/access.log": "lb", "web-1/production.log": "web-1"},
        {"nginx/web1/access.log": "web1", "nginx/web2/access.log": "web2", "rails/web1/production.log": "web1"},
        {"access-web-1.log": "web-1", "access-web-2.log": "web-2", "production-web-1.log": "web-1"},
        {"nginx/access.log": None, "rails/production.log": None},
        {"run1/access.log": None, "run2/access.log": None},
        {"access.log": None, "access.log.1": None},
    ],
    ids=" ".join,
)
def test_a_host_is_the_part_of_the_path_that_differs(hosts, tmp_path):
    for n, name in enumerate(hosts):
        write(tmp_path / name, [line(f"/{n}", second=at) if "access" in name else rails_request(at) for at in range(5)])
    assert name_hosts(read_captures(tmp_path, ReadOptions())) == {str(tmp_path / name): hosts[name] for name in hosts}


def test_a_job_that_two_files_log_is_one_row(tmp_path):
    """Synthetic, as Sidekiq and Active Job write it. Only Sidekiq logs the jobs of its own classes."""
    head, performed = "I, [2026-01-01T00:00:0{}.090000 #7]  INFO -- :", "Performed SyncJob (Job ID: {:032x})"
    done = "2026-01-01T00:00:0{}.100Z pid=7 tid=a class={} jid={:024x} elapsed=0.41 INFO: done\n"
    write(
        tmp_path / "production.log",
        [f"{head.format(n)} {performed.format(n)} from Sidekiq(low) in 400.0ms\n" for n in range(5)],
    )
    write(tmp_path / "sidekiq.log", [done.format(n, "SyncJob" if n < 5 else "PlainWorker", n) for n in range(7)])
    assert (
        rows_of(tmp_path).select("endpoint", "job_queue").rows()
        == [("SyncJob", "low")] * 5 + [("PlainWorker", None)] * 2
    )


@pytest.mark.parametrize(
    ("logged", "hosts"), [(("ip-1", "ip-2"), ["ip-1", "ip-2"]), (("app", "app"), ["web1", "web2"])]
)
def test_the_logs_and_the_other_files_of_a_folder_have_one_host(logged, hosts, tmp_path):
    """Synthetic."""
    pairs = "method=GET path=/ controller=HomeController action=index status=200 duration=3.00 host={} request_id={}\n"
    for number, name in enumerate(logged, 1):
        write(tmp_path / f"web{number}/production.log", [pairs.format(name, f"{number:032x}")])
        write(tmp_path / f"web{number}/access.log", [line(f"/{name}", second=number)])
    captures = read_captures(tmp_path, ReadOptions(keeps_requests=True))
    assert sorted(host for file, host in name_hosts(captures).items() if "access" in file) == hosts
    assert build_request_table(captures).rows.filter(route="GET /").collect()["host"].sort().to_list() == hosts
