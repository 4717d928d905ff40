"""gc-pressure, hot-frame, regexp-backtracking and tls-handshake. The folded stacks are synthetic."""

import pytest

from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, findings

OURS = {"gc-pressure", "hot-frame", "regexp-backtracking", "tls-handshake"}


@pytest.mark.parametrize(
    ("capture", "finding", "evidence"),
    [
        ("stackprof/report-text-pasted-geminabox.txt", "gc-pressure", "22.2% of the profile (72 samples)"),
        ("stackprof/report-text-pasted-geminabox.txt", "hot-frame", "block in Geminabox::GemListMerge#hash"),
        ("stackprof/story/gc-heavy.dump", "gc-pressure", "40.5% marking"),
        ("stackprof/story/merge-before.dump", "hot-frame", "application's Catalog::Merger#group"),
        ("stackprof/cpu-raw-0-2-28.dump", "hot-frame", "catalog.rb:13"),
        ("stackprof/cpu-plain-0-2-21.dump", "hot-frame", "catalog.rb, probably line 13"),
        ("pathologies/regexp-backtracking/problem.dump.gz", "regexp-backtracking", "Importer#valid_title?"),
        ("pathologies/regexp-backtracking/problem.perf.gz", "regexp-backtracking", "match_at"),
        ("pathologies/tls-handshake/problem.dump.gz", "tls-handshake", "PriceClient#prices"),
    ],
)
def test_problem_is_named_with_its_evidence(capture, finding, evidence):
    assert evidence in findings(DATA / capture)[finding]["evidence"]


@pytest.mark.parametrize(
    "capture",
    [
        "stackprof/story/healthy.dump",
        "stackprof/story/merge-after.dump",
        "stackprof/wall-sleep-0-2-21.dump",
        "vernier/sleepers-1-0-1.json",
        "pathologies/regexp-backtracking/healthy.dump",
        "pathologies/regexp-backtracking/healthy.perf.gz",
        "pathologies/tls-handshake/healthy.dump.gz",
        "pathologies/kernel-lock-contention/healthy.perf.gz",
    ],
)
def test_healthy_small_or_idle_capture_raises_none(capture):
    assert not OURS & findings(DATA / capture).keys()


def test_gc_in_a_timeline_gives_the_longest_pauses():
    evidence = findings("--timeline", DATA / "vernier/gc-heavy.json.gz")["gc-pressure"]["evidence"]
    assert "61.6 ms" in evidence
    assert "65 pauses. The longest were" in evidence


@pytest.mark.parametrize(
    ("leaf", "found"),
    [
        ("gc_start;gc_mark_ptr", {"gc-pressure"}),
        ("rb_gc_writebarrier", set()),
        ("vm_exec_core", set()),
        ("[unknown]", set()),
        ("epoll_wait", set()),
        ("Kernel#sleep", set()),
        ("Report#query", {"hot-frame"}),
    ],
)
def test_what_a_dominant_leaf_means(leaf, found):
    folded = f"ruby;main;{leaf} 900\nruby;main;vm_exec_core;a 50\nruby;main;b 50\n"
    assert OURS & findings("--format", "folded", "-", stdin=folded).keys() == found


@pytest.mark.parametrize(
    ("capture", "finding"),
    [
        ("stackprof/ignore-gc.dump", "gc-pressure"),
        ("stackprof/object-every-allocation.dump", "gc-pressure"),
        ("vernier/gc-heavy.json.gz", "gc-pressure"),
        ("stackprof/story/merge-after.dump", "hot-frame"),
        ("stackprof/cpu-plain-0-2-9.dump", "regexp-backtracking"),
    ],
)
def test_a_blind_capture_rules_nothing_out(capture, finding):
    (read,) = gather(locate([str(DATA / capture)]), ReadOptions())
    assert finding in diagnose_capture(read).not_checked
