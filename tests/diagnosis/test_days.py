"""`explain` on synthetic days of three hosts. The generator prints what it staged."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from tests.helpers import ROOT, run_json

CAUSES = {
    "deploy": "n-plus-one",
    "db": "database-slowdown",
    "host": "bad-host",
    "customer": "heavy-tenant",
    "errors": "error-wave",
    "crawler": "noisy-client",
}


def day(folder, scenario):
    command = [sys.executable, ROOT / "benchmarks/make_day.py", scenario, folder, "--requests=30000", "--seed=7"]
    return json.loads(subprocess.check_output(command)), run_json("explain", folder, "--show-private")


@pytest.mark.parametrize("scenario", CAUSES)
def test_a_day_has_its_one_episode_and_its_cause(tmp_path, scenario):
    truth, got = day(tmp_path, scenario)
    (episode,), (cause,) = got["episodes"], got["causes"]
    assert (cause["id"], cause["confidence"]) == (CAUSES[scenario], "confirmed")
    for edge, true in truth["window"].items():
        told = episode[edge] and datetime.fromisoformat(episode[edge])
        assert told is None if true is None else abs((told - datetime.fromisoformat(true)).total_seconds()) < 900
    named = [str(value) for key, value in truth["slice"].items() if key in ("action", "host", "account", "client")]
    assert [each["value"] in named for each in episode["slices"][:1]] == [True] * bool(named)


def test_a_daily_curve_is_no_episode(tmp_path):
    _, got = day(tmp_path, "healthy")
    assert (got["episodes"], got["causes"]) == ([], [])
