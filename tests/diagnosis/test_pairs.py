"""`rubyperf explain` on real incidents, each of which was staged with one known fault."""

import json
import re
import shutil

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, run, run_json

INCIDENTS = DATA / "incidents"
STAGED = {
    "redmine-1": ("n-plus-one", "IssuesController#index", "ActivityBadge.text_for"),
    "redmine-2": ("slow-query", "IssuesController#show"),
    "redmine-4": ("external-wait", "ProjectsController#show"),
    "redmine-5": ("slower-code", "WikiController#show", "to_html"),
    "redmine-7": ("cpu-starvation",),
    "redmine-10": ("request-queueing",),
    "shop-1": ("n-plus-one", "OrdersController#index", "line_items"),
    "shop-2": ("slow-query", "OrdersController#show", "shipment_events"),
    "shop-4": ("external-wait", "ShippingRates#lookup"),
    "shop-5": ("request-queueing",),
    "shop-6": ("memory-growth", "29084"),
    "shop-7": ("slower-code", "ProductsController#index", "_card"),
}


def explain(name, only="", after="after", before="before"):
    """`only` is a glob for some of the files."""
    return rp.incident(INCIDENTS / name / after / only, before=INCIDENTS / name / before / only)


def words(cause):
    return f"{cause.subject} {cause.title} {cause.evidence}"


@pytest.mark.parametrize("name", STAGED)
def test_the_staged_fault_is_the_only_cause(name):
    id, *wanted = STAGED[name]
    (cause,) = explain(name).causes
    assert (cause.id, cause.confidence) == (id, "confirmed")
    assert [word for word in wanted if word not in words(cause)] == []


def test_a_leak_in_a_callback_is_traced_to_its_method():
    code, growth = explain("redmine-9").causes
    assert (code.id, growth.id) == ("slower-code", "memory-growth")
    assert "AuditTrail.record" in code.title
    assert "AuditTrail.record" in growth.evidence


@pytest.mark.parametrize(
    ("fault", "id", "word"),
    [
        ("gc", "gc-pressure", "IssuesController#show"),
        ("key-derivation", "slower-code", "Extras.verify_token"),
        ("lock", "external-wait", "ProjectsController#show"),
    ],
)
def test_work_in_a_callback_is_told_from_waiting(fault, id, word):
    (cause,) = explain("callbacks", after=fault, before="healthy").causes
    assert cause.id == id
    assert word in cause.title


def test_middleware_is_neither_the_costliest_method_nor_a_change():
    incident = explain("callbacks", after="healthy-again", before="healthy")
    assert (incident.verdict, incident.causes) == ("inconclusive", [])
    assert incident.sentence.startswith("No change beyond noise")
    methods = rp.load(INCIDENTS / "callbacks/healthy-again/stackprof.dump.gz").by("app")
    assert methods.name[0] == "IssuesController#index"


@pytest.mark.parametrize("name", ["redmine-3", "redmine-8"])
def test_a_healthy_pair_has_no_cause(name):
    assert explain(name).causes == []
    assert [each for each in rp.incident(INCIDENTS / name / "after").causes if each.confidence == "confirmed"] == []


@pytest.mark.parametrize("name", ["redmine-7", "redmine-10", "shop-1", "shop-4", "shop-5", "shop-6"])
def test_one_side_alone_shows_it(name):
    assert rp.incident(INCIDENTS / name / "after").causes[0].id == STAGED[name][0]


@pytest.mark.parametrize("only", ["access.log*", "production.log*", "*.dump*", "*stat.txt"])
@pytest.mark.parametrize("name", ["redmine-1", "redmine-2", "redmine-4", "redmine-7", "shop-5", "shop-7"])
def test_one_capture_confirms_no_wrong_cause(name, only):
    confirmed = {cause.id for cause in explain(name, only).causes if cause.confidence == "confirmed"}
    # A query for each row is also more work, and a log without counts cannot tell more.
    assert confirmed <= {STAGED[name][0], *(["slower-code"] if name == "redmine-1" else [])}


def test_a_problem_of_both_sides_is_standing():
    assert [each.subject for each in explain("shop-5").standing] == ["ShippingRates#lookup"]


def test_the_parts_add_up_to_the_applications_own_ledger():
    want = json.loads((INCIDENTS / "shop-5/answers.json").read_text())["before"]
    parts = rp.incident(INCIDENTS / "shop-5/before").breakdown.set_index(["endpoint", "part"]).mean_s
    for action in want["actions"]:
        own = parts[action["action"]].drop(["client", "queue"])
        assert (own.sum(), own["db"]) == pytest.approx(
            (action["total_s"] / action["count"], action["db_s"] / action["count"]), abs=2e-4
        )
    queued = sum(parts[action["action"], "queue"] * action["count"] for action in want["actions"])
    assert queued == pytest.approx(want["upstream_minus_rails_s"], rel=0.1)


def test_queueing_is_found_without_a_shared_request_id(tmp_path):
    for side in ("before", "after"):
        log = shutil.copytree(INCIDENTS / "redmine-10" / side, tmp_path / side) / "access.log"
        log.write_text(re.sub(r" \S*[0-9a-f]{32}\S*| \w*runtime=\S+", "", log.read_text()))
    assert rp.incident(tmp_path / "after", before=tmp_path / "before").causes[0].id == "request-queueing"


def test_a_fix_is_told_as_fixed():
    fixed = explain("shop-1", after="before", before="after")
    assert (fixed.verdict, fixed.causes) == ("better", [])
    assert "Fixed: Order#total_cents" in repr(fixed)
    assert "Remedy" not in repr(fixed)


def test_the_command_gives_text_markdown_and_json():
    sides = INCIDENTS / "redmine-1/after", "--before", INCIDENTS / "redmine-1/before"
    text = run("explain", *sides).stdout
    assert text.startswith("Worse: IssuesController#index went from 128 ms to 205 ms. The other actions did not move.")
    assert len(text.splitlines()) < 30
    assert "| total |" in run("explain", *sides, "--markdown").stdout
    assert run_json("explain", *sides)["causes"][0]["id"] == "n-plus-one"
    assert "exclude each other" in refusal("explain", *sides, "--json", "--markdown")


def test_one_access_log_says_what_to_capture_next():
    text = " ".join(repr(explain("redmine-2", "access.log*")).split())
    assert "GET /issues/:id" in text
    assert "Next: Add the Rails log" in text


@pytest.mark.parametrize("chart", [None, "breakdown", "clock", "methods"])
def test_an_incident_draws_itself(chart):
    incident = explain("shop-4")
    assert incident.plot(chart)._repr_png_().startswith(b"\x89PNG")
    assert incident.plot(chart, interactive=True).data


def test_a_slow_query_is_shown_by_the_time_in_the_database():
    title = explain("redmine-2").plot(interactive=True).layout.title.text
    assert "database" in title


def test_where_narrows_both_sides():
    narrowed = explain("shop-1", "production.log*").where(endpoint="OrdersController#index")
    assert set(narrowed.breakdown.endpoint) == set(narrowed.before.breakdown.endpoint) == {"OrdersController#index"}
    with pytest.raises(rp.UsageError, match="where"):
        narrowed.plot(since=3)
