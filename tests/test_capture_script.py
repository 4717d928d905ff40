"""docs/capture-incident.sh, run against synthetic logs on a PATH that has only the tools that a test gives it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "docs" / "capture-incident.sh"
BASIC_TOOLS = "awk cat cp date find grep ls mkdir rm tail timeout touch wc"


@pytest.fixture
def app(tmp_path):
    app = tmp_path / "my app"
    (app / "log").mkdir(parents=True)
    (app / "bin").mkdir()
    for tool in BASIC_TOOLS.split():
        (app / "bin" / tool).symlink_to(shutil.which(tool))
    # A third of each wait, since a stub has nothing to wait for.
    (app / "bin/sleep").write_text(f'#!/bin/sh\nexec {shutil.which("sleep")} "$(awk "BEGIN {{ print $1 / 3 }}")"\n')
    (app / "bin/sleep").chmod(0o755)
    (app / "log/production.log").write_text("old Rails line\n")
    (app / "log/nginx.log").write_text("old nginx line\n")
    (app / "log/error.log").write_text("")
    return app


def stub_tool(app, name, output):
    """It prints `output`, and adds its arguments to a file."""
    (app / "bin" / name).write_text(f"#!/bin/sh\necho \"$*\" >>arguments\necho '{output}'\n")
    (app / "bin" / name).chmod(0o755)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def start(app, *arguments, **variables):
    env = {"PATH": str(app / "bin"), "NGINX_LOG": "log/nginx.log", "NGINX_ERROR_LOG": "log/error.log"}
    env |= {"PIDS": str(os.getpid()), **variables}
    command = [shutil.which("sh"), SCRIPT, *arguments]
    return subprocess.Popen(command, cwd=app, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def capture(app, meanwhile, **variables):
    """Calls `meanwhile` once the capture has begun, and gives the exit code, the messages and the files."""
    with start(app, "after", "2", **variables) as script:
        messages = ""
        for line in script.stderr:
            messages += line
            if line.startswith("Capturing"):
                meanwhile()
    return script.returncode, messages, {file.name: file.read_text() for file in (app / "after").iterdir()}


def test_gathers_only_what_was_written_during_the_capture(app):
    profiles = app / "tmp/stackprof"
    profiles.mkdir(parents=True)
    (profiles / "old.dump").write_text("old profile")
    (app / "log/puma.stdout.log").write_text("")
    for tool in ("vmstat", "pidstat"):
        stub_tool(app, tool, f"{tool} row")
    stub_tool(app, "curl", '{"backlog":0}')

    def serve():
        assert (profiles / "on").exists()
        append(app / "log/production.log", "new Rails line\n")
        append(app / "log/nginx.log", "new nginx line\n")
        append(app / "log/error.log", "new error\n")
        append(app / "log/puma.stdout.log", "new Puma line\n")
        (profiles / "new.dump").write_text("new profile")
        written_s = (profiles / "on").stat().st_mtime + 1  # a file's time is coarser than this test is quick
        os.utime(profiles / "new.dump", (written_s, written_s))

    code, messages, files = capture(app, serve, PUMA_STATS_URL="/stats?token=SECRET")

    assert code == 0
    assert "Skipping" not in messages
    assert json.loads(files.pop("puma-stats.jsonl").splitlines()[0]).keys() == {"time", "backlog"}
    assert "SECRET" not in (app / "arguments").read_text()
    assert not any(path.stat().st_mode & 0o077 for path in [app / "after", *(app / "after").iterdir()])
    assert files == {
        "access.log": "new nginx line\n",
        "production.log": "new Rails line\n",
        "error.log": "new error\n",
        "puma.stdout.log": "new Puma line\n",
        "vmstat.txt": "vmstat row\n",
        "pidstat.txt": "pidstat row\n",
        "new.dump": "new profile",
    }
    assert not (profiles / "on").exists()


def test_names_what_is_missing_and_gathers_the_rest(app):
    stub_tool(app, "ps", "ps row")

    code, messages, files = capture(app, lambda: None, NGINX_LOG="absent.log", PUMA_STATS_URL="never read")

    assert code == 0
    assert list(files) == ["ps.txt"]
    assert "ps row" in files["ps.txt"]
    for missing in ("absent.log", "vmstat is missing", "pidstat is missing", "curl is missing", "tmp/stackprof"):
        assert missing in messages
    assert "Leaving out production.log" in messages


def test_a_rotated_log_is_read_from_its_start(app):
    def rotate():
        (app / "log/production.log").rename(app / "log/production.log.1")
        append(app / "log/production.log", "a line longer than the old log, in a new file\n")
        (app / "log/nginx.log").write_text("cut short\n")

    _, messages, files = capture(app, rotate)

    assert files == {"production.log": "a line longer than the old log, in a new file\n", "access.log": "cut short\n"}
    assert messages.count("was rotated") == 2


@pytest.mark.parametrize(
    ("database", "client", "names"),
    [
        ("postgresql", "psql", {"pg_stat_statements.start.csv", "pg_stat_statements.end.csv", "pg_stat_activity.csv"}),
        ("mysql", "mysql", {"digests.start.tsv", "digests.end.tsv", "processlist.txt"}),
    ],
)
def test_takes_snapshots_of_the_database_with_no_password_in_an_argument(app, database, client, names):
    stub_tool(app, client, "a row")

    code, _, files = capture(app, lambda: None, DATABASE=database, PGPASSWORD="SECRET", MYSQL_PWD="SECRET")

    assert (code, set(files)) == (0, names)
    assert "SECRET" not in (app / "arguments").read_text()


def test_earlier_lines_are_whole_and_logs_of_one_name_stay_apart(app):
    line = "x" * 299 + "\n"
    (app / "log/production.log").write_text(line * 5000)
    (app / "production.log").write_text("another\n")

    _, _, files = capture(app, lambda: None, EARLIER_MB="1", OTHER_LOGS="production.log")

    assert files["production.log"] == line * 3333
    assert (files["other-production.log"], files["access.log"]) == ("another\n", "old nginx line\n")


def test_an_empty_capture_is_an_error(app):
    code, messages, _ = capture(app, lambda: None)

    assert code == 2
    assert "Nothing was captured" in messages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "Usage"), (("after", "1m"), "whole number"), (("after", "0"), "whole number"), (("log",), "not empty")],
)
def test_refuses_bad_arguments(app, arguments, message):
    script = start(app, *arguments)

    assert message in script.communicate()[1]
    assert script.returncode == 2
