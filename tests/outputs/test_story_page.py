"""The story of an incident: its pieces in Python, its order in Markdown, and its charts' titles."""

import functools
import gzip
import re

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, run
from tests.synthetic.logs import START, line, traffic, write

LOCK, GEM_SERVER = DATA / "production/pg-03/during", DATA / "nginx/story/gem-server-slow-link"


@functools.cache
def production(name):
    return rp.incident(DATA / f"production/{name}/during")


def title_of(incident, chart=None):
    return incident.plot(chart, interactive=True).layout.title.text.replace("<br>", " ")


def clock_of(incident):
    return {row.event: f"{row.time:%T}" for row in incident.timeline.itertuples()}


@pytest.fixture(scope="module")
def wave(tmp_path_factory):
    """Synthetic: /b fails for ten minutes, for fifteen of twenty clients. Once a minute /a fails, as it always does."""
    lines = []
    for number in range(12_000):
        second, path, client = number // 4, f"/{'abcd'[number % 4]}", number // 4 % 20
        fails = (path == "/b" and 1200 <= second < 1800 and client < 15) or number % 240 == 0
        text = line(path, 0.05, second=second, status=500 if fails else 200)
        lines.append(text.replace("203.0.113.7", f"203.0.113.{client}"))
    return rp.incident(write(tmp_path_factory.mktemp("wave") / "access.log", lines))


def test_the_impact_counts_what_was_planted(wave):
    (impact,) = wave.impact.itertuples()
    assert impact.duration_s == pytest.approx(600, abs=30)
    assert impact.failed == pytest.approx(450 + 10, abs=3)
    assert (impact.slow, impact.clients, impact.clients_hit) == (0, 20, 15)


def test_the_first_error_is_of_the_wave_and_no_stray_one(wave):
    (first,) = wave.timeline.query("event == 'first error'").itertuples()
    assert first.text == "GET /b fails with 500."
    assert first.time.timestamp() == pytest.approx(START + 1200, abs=1)
    assert set(wave.examples.endpoint) == {"GET /b"}


def test_the_slice_stands_beside_the_rest(wave):
    hit, rest = wave.slices.itertuples()
    assert (hit.slice, rest.slice) == ("GET /b", "the rest")
    assert (hit.usual_failed_share, hit.failed_share) == pytest.approx((0, 0.75), abs=0.03)
    assert rest.failed_share == pytest.approx(rest.usual_failed_share, abs=0.002)
    assert title_of(wave, "who").startswith("For GET /b, the share of requests that fail went from 0.0% to 7")


def test_the_timeline_has_the_lock_as_the_database_logged_it():
    times = clock_of(production("pg-03"))
    # PostgreSQL logged a wait of 200 ms at 11:58:36.025, and the transaction was ended at 11:58:56.
    assert times["lock taken"] <= times["lock wait"] == "11:58:36"
    assert times["lock freed"] == "11:58:56"
    assert times["onset"] < times["recovery"]


def test_a_log_without_times_has_failures_and_no_count_of_slow_requests(tmp_path):
    lines = [line(tail="", second=n // 3, status=500 if 900 <= n < 1200 else 200) for n in range(3000)]
    impact = rp.incident(write(tmp_path / "access.log", lines)).impact
    assert impact.failed[0] == 300
    assert impact[["slow", "added_s"]].isna().all(axis=None)


def test_the_breakdown_of_a_backlog_has_the_wait_in_the_queue():
    assert re.search(
        r"went from .+ s, with 1\d(\.\d)? s more in the job's queue", title_of(production("isu-09"), "breakdown")
    )


def test_many_restarts_share_a_row():
    (restarts,) = production("pg-22").timeline.query("event == 'restart'").itertuples()
    assert restarts.count > 5
    assert restarts.time < restarts.until


def test_an_example_can_be_found_in_its_log():
    examples = production("pg-03").examples.set_index("example")
    assert examples.latency_s["slowest"] > 20 > 1 > examples.latency_s["usual"]
    for row in examples.itertuples():
        with gzip.open(row.file, "rt") as log:
            assert row.request_id in log.readlines()[row.line - 1]


def test_a_rival_is_ruled_out_by_a_figure_and_a_cause_never():
    reasons = production("pg-03").ruled_out.set_index("id").reason
    assert "0.0% of the requests failed" in reasons["error-wave"]
    assert "database-lock" not in reasons


def test_the_default_chart_of_an_episode_is_the_overview_and_counts_every_request():
    incident = production("pg-02")
    lanes = [each for each in incident.plot(interactive=True).data if each.type == "heatmap"]
    assert len({lane.y[0] for lane in lanes}) == 2
    hit = (count or 0 for lane in lanes if lane.name for row in lane.z for count in row)
    assert sum(hit) == incident.impact.slow[0] + incident.impact.failed[0]
    served = incident.requests.query("proxied")
    assert sum(count or 0 for lane in lanes for row in lane.z for count in row) == len(served)
    assert title_of(incident) == title_of(incident, "clock")
    assert incident.plot()._repr_png_().startswith(b"\x89PNG")


def test_markdown_tells_the_story_in_order():
    headings = re.findall(r"^### (.*)", run("explain", LOCK, "--markdown").stdout, re.MULTILINE)
    assert headings == [
        "Summary",
        "Impact",
        "Timeline",
        "Who was hit",
        "Where the time went",
        "Why",
        "Examples",
        "What to do",
    ]


def test_health_has_no_impact_and_no_examples():
    incident = production("isu-12")
    assert [len(each) for each in (incident.impact, incident.timeline, incident.slices, incident.examples)] == [0] * 4
    with pytest.raises(rp.UsageError, match="was hit more than the rest"):
        incident.plot("who")


def test_a_title_names_no_action_that_moved_within_the_noise(tmp_path):
    before, after = (write(tmp_path / f"{seed}.log", traffic(seed, {"/a": 0.1, "/b": 0.2})) for seed in (1, 2))
    assert "went from" not in title_of(rp.incident(after, before=before), "breakdown")


def test_the_gem_server_leads_with_the_endpoint_that_changed_most():
    """The means and the share were summed with awk."""
    before, after = (f"{GEM_SERVER}-{side}.log.gz" for side in ("before", "after"))
    lead = re.search(r'<figure aria-label="(.*?)"', run("report", after, "--before", before, "-o", "-").stdout)[1]
    assert re.search(r"GET /api/v1/dependencies.* 7 ms .+ 3.88 ms", lead)
    assert "GET /specs.4.8.gz takes 70% of the time, at 586 ms" in rp.incident(before).summary


def test_saved_summaries_tell_the_cause_and_make_up_no_requests(tmp_path):
    for side in ("before", "after"):
        log = DATA / f"incidents/shop-1/{side}/production.log.gz"
        assert run("summarize", log, "--save", tmp_path / f"{side}.json").exit_code == 0
    sides = tmp_path / "after.json", "--before", tmp_path / "before.json"
    page = run("report", *sides, "-o", "-").stdout
    assert "n-plus-one" in page
    assert re.findall(r"<h4>(Impact|Timeline|Examples|Why)</h4>", page) == ["Why"]
