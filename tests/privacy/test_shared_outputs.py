"""No user's value reaches an output that is made to be shared. Set PLANTING_SEED to try other markers."""

import contextlib
import os

import pytest

from tests.helpers import run
from tests.privacy.planted import plant

SEED = int(os.environ.get("PLANTING_SEED", "1"))
WEB = "after/web1"
TEXT_LOGS = f"{WEB}/error.log {WEB}/puma.log after/web2/production.log after/jobs1 after/jobs2 after/heroku.log"
GATE = """
[[check]]
trace = "after"
max = { "*.count" = 1, "*.mean" = "1us" }
max_skipped = "50%"
allow_partial = true

[[check]]
trace = "after/web1"
baseline = "before/web1"
max_skipped = "50%"
allow_partial = true

[[check]]
trace = "after/web1/access.log"
max = { p95 = "1ms" }
max_skipped = 0
"""
# Each command, and the files that it writes. Standard error is the user's own terminal, but for the gate's.
COMMANDS = [
    ("summarize after --top 0 --json --save saved.json", ["saved.json"]),
    ("summarize after --top 0 --markdown", []),
    (f"summarize {TEXT_LOGS} --format messages --top 0 --json", []),
    ("explain after --json", []),
    (f"explain {WEB} after/db1 --markdown", []),
    (f"explain {WEB} --before before/web1 --json", []),
    ("compare before after --json", []),
    (f"compare before/web1 {WEB} --markdown", []),
    ("requests after --json", []),
    (f"requests {WEB} --markdown", []),
    (f"requests {WEB} --by client --json", []),
    (f"requests {WEB} --by user_agent --json", []),
    (f"requests {WEB} --by account --markdown", []),
    ("report after -o report.html", ["report.html"]),
    (f"notebook {WEB} -o postmortem.ipynb", ["postmortem.ipynb"]),
    ("check --junit junit.xml", ["junit.xml"]),
]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "rubyperf.toml").write_text(GATE)
    return folder, plant(folder / "before", SEED, is_slow=False) | plant(folder / "after", SEED, is_slow=True)


@pytest.fixture(autouse=True)
def in_planted_folder(planted):
    with contextlib.chdir(planted[0]):
        yield


def places_shown(text, places):
    text = text.lower().replace("\\", "")
    return sorted({place for marker, place in places.items() if marker.lower() in text})


@pytest.mark.parametrize(("command", "files"), COMMANDS, ids=[command for command, _ in COMMANDS])
def test_no_marker_is_shared(planted, command, files):
    folder, places = planted
    result = run(*command.split())
    is_gate = command.startswith("check")
    assert result.exit_code == (2 if is_gate else 0), result.stderr
    assert "Not read" not in result.stderr
    if is_gate:
        assert "3 checks: 1 error, 2 failed" in result.stdout
    shared = [result.output if is_gate else result.stdout, *((folder / name).read_text() for name in files)]
    assert places_shown("\n".join(shared), places) == []


def test_the_markers_are_read_and_would_be_seen(planted):
    _, places = planted
    shown = places_shown(run("requests", WEB, "--by", "user_agent", "--json", "--show-private").stdout, places)
    assert "web1/access.log: word as agent" in shown
