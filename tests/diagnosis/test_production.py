"""`explain` on real incidents of several hosts and a database. causes.tsv says what was staged in each."""

import itertools
import json
from datetime import datetime

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.outputs.json_documents import build_explanation
from tests.helpers import DATA, run, run_json

PRODUCTION = DATA / "production"
ROWS = (line.split("\t") for line in (PRODUCTION / "causes.tsv").read_text().splitlines() if line[0] != "#")
STAGED = {name: rule for name, *rule in ROWS}
SET_UP = {"no-keepalive", "uncompressed-responses", "static-through-ruby"}
KNOCK_ON = {"request-queueing", "upstream-retries"}
ALL_ALONG = {"slow-query", "n-plus-one", "external-wait"}
SLACK_S = 8


def sides(name):
    folder = PRODUCTION / name
    paired = (folder / "before").exists()
    read = rp.incident(folder / "after", before=folder / "before") if paired else rp.incident(folder / "during")
    return read._incident.captures, read._incident.before.captures if paired else ()


def explained(name):
    return build_explanation(Explanation(build_incident(*sides(name)), show_private=True))


def wrongly_confirmed(name, without=None):
    ids, _, _, also, *_ = STAGED[name]
    now, was = ([each for each in side if each.summary.format != without] for side in sides(name))
    got = Explanation(build_incident(now, was), show_private=True)
    true = {*ids.split("|"), *also.split("|"), *SET_UP, *(KNOCK_ON if ids != "none" else ())}
    true |= ALL_ALONG if not was and not got.episodes else set()
    return [each.id for each in got.causes if each.confidence == "confirmed" and each.id not in true]


def seconds_apart(one, other):
    return abs((datetime.fromisoformat(one) - datetime.fromisoformat(other)).total_seconds())


@pytest.mark.parametrize("name", STAGED)
def test_the_staged_cause_comes_first_and_no_missing_capture_makes_it_wrong(name):
    ids, words, _, also, start, end, _ = STAGED[name]
    got = explained(name)
    if ids == "none":
        assert got["verdict"] or also == "episode" or got["episodes"] == []
    else:
        first = got["causes"][0]
        told = f"{first['subject']} {first['title']} {first['evidence']}"
        assert first["id"] in ids.split("|")
        assert all(any(word in told for word in each.split("|")) for each in words.split(";") if each != "-"), told
    if start != "-":
        episode = got["episodes"][0]
        assert seconds_apart(episode["start"], start) <= SLACK_S
        assert episode["end"] is None if end == "on" else seconds_apart(episode["end"], end) <= SLACK_S
    formats = {each.summary.format for each in sides(name)[0]}
    for format in [None, *(formats if len(formats) > 1 else ())]:
        assert wrongly_confirmed(name, without=format) == [], f"without {format}"


@pytest.mark.parametrize(("one", "other"), list(itertools.permutations(["pg-01", "pg-09", "pg-16"], 2)))
def test_healthy_recordings_of_a_busy_machine_confirm_nothing_of_each_other(one, other):
    causes = Explanation(build_incident(sides(one)[1], sides(other)[1])).causes
    assert [each.id for each in causes if each.confidence == "confirmed" and each.id != "request-queueing"] == []


def test_a_lock_is_told_with_its_holder_and_its_rivals():
    got = explained("pg-03")
    (cause,), (episode,) = got["causes"], got["episodes"]
    # The database's log names the holder: "Process holding the lock: 26683".
    assert "pid 26683 (user ops, psql, idle in transaction)" in cause["evidence"]
    assert (cause["at"], cause["until"]) == (episode["start"], episode["end"])
    assert episode["slices"][0]["value"] == "IssuesController#update"
    assert {"database-slowdown", "noisy-client"} <= set(episode["ruled_out"])


def test_a_rolling_deploy_is_the_suspect_of_the_short_episode_around_it():
    assert [(each["id"], each["confidence"]) for each in explained("pg-36")["causes"]] == [
        ("slow-restart", "suspected")
    ]


def test_a_few_slow_jobs_do_not_hide_a_host_that_was_bad_all_along():
    got = explained("pg-42")
    assert (got["episodes"], got["causes"][0]["id"], got["causes"][0]["confidence"]) == ([], "bad-host", "confirmed")


def test_a_queue_behind_a_cause_is_its_effect():
    (cause,) = explained("pg-25")["causes"]
    assert (cause["id"], cause["effects"]) == ("slow-query", ("request-queueing",))


def test_a_client_shows_on_the_terminal_and_in_tables_but_not_in_what_is_shared():
    folder, address = PRODUCTION / "pg-38/during", "203.0.113.251"
    assert address in run("explain", folder).stdout
    assert address in json.dumps(run_json("explain", folder, "--show-private"))
    assert address not in json.dumps(run_json("explain", folder)) + run("explain", folder, "--markdown").stdout
    incident = rp.incident(folder)
    assert address not in incident.sentence + incident._repr_html_()
    assert f"client={address}" in list(incident.episodes.slices[0])
