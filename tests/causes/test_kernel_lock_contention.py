"""The captures in data/ are real; text written here is synthetic."""

import pytest

from tests.helpers import DATA, findings, short_name, summarize

ID = "kernel-lock-contention"
REAL = DATA / "pathologies" / ID
TOP = """\
Samples: 20K of event 'cycles', Event count (approx.): 123456789
  Children      Self  Shared Object  Symbol
-   90.00%     0.10%  libc.so.6      [.] __xstat64
   - 85.00% do_syscall_64
      - 84.00% __do_sys_newstat
         - 30.00% __d_lookup
            + _raw_spin_lock
         - 25.00% dput
            + 20.00% _raw_spin_lock
"""


def script(*stacks, event="cycles"):
    return "".join(
        (
            f"ruby 7 1.000000: 1 {event}: \n"
            + "".join(f"\tffffffff81000000 {name} ([kernel.kallsyms])\n" for name in reversed(names.split(";")))
        )
        * count
        for names, count in stacks
    )


def test_real_contention_names_its_call():
    found = findings(REAL / "problem.perf.gz")[ID]
    assert (found["confidence"], found["title"]) == ("confirmed", "Cores spin on a kernel lock under flock")
    assert found["share"] == pytest.approx(1588 / 4253, abs=0.002)


@pytest.mark.parametrize(
    "capture",
    [REAL / "healthy.perf.gz", *sorted(DATA.glob("perf/story/*unset*script*[tz]")), *DATA.glob("perf/*/*report.txt")],
    ids=short_name,
)
def test_no_false_alarm(capture):
    assert ID not in findings(capture)


def test_the_graph_of_perf_top_is_enough():
    found = findings("-", stdin=TOP)[ID]
    assert found["evidence"].startswith("At least 50.0% of the profile")
    assert (found["confidence"], found["title"].split()[-1]) == ("confirmed", "stat")


def test_without_call_graphs_it_is_only_suspected():
    found = findings("-", stdin=script(("native_queued_spin_lock_slowpath", 60), ("work", 60)))[ID]
    assert found["confidence"] == "suspected"
    assert "perf record" in found["confirm"]


def test_a_modest_share_needs_the_waiting_path():
    rest = ("main;work", 85)
    taking = findings("-", stdin=script(("__x64_sys_write;_raw_spin_lock", 15), rest))
    waiting = findings("-", stdin=script(("__x64_sys_write;_raw_spin_lock;queued_spin_lock_slowpath", 15), rest))
    assert (taking[ID]["confidence"], waiting[ID]["confidence"]) == ("suspected", "confirmed")


@pytest.mark.parametrize("stack", ["__x64_sys_write;_raw_spin_unlock_irqrestore", "exc_page_fault;_raw_spin_lock"])
def test_unlocks_and_locks_outside_calls_do_not_count(stack):
    summary = summarize("-", stdin=script((stack, 100)))
    assert ID not in [*(found["id"] for found in summary["findings"]), *summary["not_checked"]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (script(("__x64_sys_write;_raw_spin_lock", 99)), "fewer than 100 samples"),
        (script(("__x64_sys_write;_raw_spin_lock", 200), event="page-faults"), "not time"),
        ("main;work 500\nmain;rest 500\n", "no kernel functions"),
        (TOP.replace("_raw_spin_lock", "other"), "too few of the frames"),
    ],
    ids=["small", "page-faults", "user only", "excerpt"],
)
def test_a_capture_that_could_not_show_it_does_not_rule_it_out(text, reason):
    assert reason in summarize("-", stdin=text)["not_checked"][ID]
