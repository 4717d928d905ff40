"""Synthetic fleets whose hosts serve at the same time, at speeds of their own."""

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA
from tests.synthetic.logs import traffic, write

SHOP = {"/a": 0.05, "/b": 0.02, "/c": 0.1}
SPEEDS = (1, 1, 1, 2, 2, 3)


def fleet(folder, changes, hour, name="web{}"):
    for host, (speed, change) in enumerate(zip(SPEEDS, changes, strict=True)):
        medians = {path: median * speed * change for path, median in SHOP.items()}
        write(folder / name.format(host) / "access.log", traffic(10 * hour + host, medians, 600, hour=hour))
    return folder


@pytest.fixture
def before(tmp_path):
    return fleet(tmp_path / "before", [1] * 6, 0)


@pytest.mark.parametrize(("change", "verdict"), [(1.4, "worse"), (2.2, "worse"), (0.7, "better")])
def test_each_host_is_compared_with_itself(before, tmp_path, change, verdict):
    found = rp.compare(before, fleet(tmp_path / "after", [change] * 6, 1))
    assert found.verdict == verdict
    assert found.overall.ratio[0] == pytest.approx(change, rel=0.03)


def test_pairing_leaves_the_figures_alone(before, tmp_path):
    after = fleet(tmp_path / "after", [1.1, 1.3, 1.4, 1.5, 1.6, 2], 1)
    paired, unpaired = (rp.compare(before, after, runs=runs).overall for runs in ("auto", "files"))
    assert paired.before[0] == pytest.approx(unpaired.before[0])
    assert paired.after[0] == pytest.approx(unpaired.after[0])


def test_hosts_with_new_names_still_show_what_their_logs_show_together(before, tmp_path):
    assert rp.compare(before, fleet(tmp_path / "after", [2.2] * 6, 1, "pod-{0}{0}")).verdict == "worse"


def test_hosts_that_drift_both_ways_are_no_change(before, tmp_path):
    after = fleet(tmp_path / "after", [0.8, 1.3, 1.1, 0.9, 1.25, 1.4], 1)
    assert rp.compare(before, after).verdict == "inconclusive"


def test_the_interval_of_two_hosts_is_the_same_each_time():
    before, after = (rp.load(DATA / f"production/pg-01/{side}/web-*/production.log.gz") for side in ("before", "after"))
    assert len({round(rp.compare(before, after).overall.ratio_high[0], 6) for _ in range(5)}) == 1
