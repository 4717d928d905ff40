"""The findings here are synthetic. tests/cli/test_report.py joins those of real captures."""

from rubyperf_analysis.common.findings import Diagnosis, Finding
from rubyperf_analysis.diagnosis.findings import join_diagnoses as causes


def found(id, confidence="confirmed", title="title", share=0.5, at=None):
    return Diagnosis((Finding(id, confidence, title, "evidence", "cost", "remedy", share, at=at, subject=title),))


def test_a_confirmed_sighting_leads_a_larger_suspicion():
    (cause,) = causes([("table", found("storm", "suspected", share=0.9)), ("perf", found("storm", share=0.1))])
    assert cause.lead.confidence == "confirmed"
    assert cause.agreement == "Suspected from table, and confirmed by perf."


def test_two_suspicions_are_no_proof():
    (cause,) = causes([(name, found("storm", "suspected")) for name in "ab"])
    assert (cause.lead.confidence, cause.agreement) == ("suspected", "2 captures suggest it, but none confirms it.")


def test_a_suspicion_that_another_capture_rules_out_comes_last():
    clear = Diagnosis(ruled_out=frozenset({"storm"}))
    other, storm = causes([("a", found("storm", "suspected")), ("b", clear), ("c", found("x", "suspected", share=0))])
    assert (other.is_doubtful, storm.is_doubtful, storm.absent_from) == (False, True, ("b",))


def test_different_hot_frames_are_different_causes():
    joined = causes([(name, found("hot-frame", title=title)) for name, title in zip("abc", "xyx", strict=True)])
    assert [len(cause.sightings) for cause in joined] == [2, 1]


def test_shifts_are_one_cause_only_if_they_begin_together():
    onsets = ("2026-01-31T09:30:00+09:00", "2026-01-31T00:31:00+00:00", "2026-01-31T09:30:00+00:00")
    assert [len(cause.sightings) for cause in causes([(at, found("latency-shift", at=at)) for at in onsets])] == [2, 1]
