"""Shared by the tests: where the captures are, and the command line run in this process."""

import functools
import gzip
import json
from pathlib import Path

from click.testing import CliRunner

from rubyperf_analysis.cli import cli

ROOT = Path(__file__).parent.parent
DATA = ROOT / "data"
ANSWER_SUFFIX = ".expected.json"
CAPTURES = sorted(path.with_name(path.name.removesuffix(ANSWER_SUFFIX)) for path in DATA.rglob("*" + ANSWER_SUFFIX))


def answer_for(capture):
    return json.loads(capture.with_name(capture.name + ANSWER_SUFFIX).read_text())


def short_name(capture):
    return str(capture.relative_to(DATA))


def capture_named(start):
    """The one capture whose path under data/ starts so, whatever its extension."""
    (found,) = (path for path in DATA.glob(start + "*") if not path.name.endswith(ANSWER_SUFFIX))
    return found


def text_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def run(*args, stdin=None):
    return CliRunner().invoke(cli, [str(arg) for arg in args], input=stdin, catch_exceptions=False)


def run_json(*args, stdin=None):
    result = run(*args, "--json", stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def summarize_all(*args):
    result = run("summarize", *args, "--json")
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def summarize(*args, stdin=None):
    return run_json("summarize", *args, stdin=stdin)


@functools.cache
def summary_of(capture):
    """For the many tests that set an edited capture beside the clean one. Do not change the result."""
    return summarize(capture)


def refusal(*args, stdin=None):
    """Return the message of a command that must end with status 2."""
    result = run(*args, stdin=stdin)
    assert result.exit_code == 2, result.output
    return result.stderr


def row(summary, **key):
    (found,) = [each for each in summary["rows"] if key.items() <= each.items()]
    return found


def unsourced(found):
    """Findings, less the names of the files that they came from."""
    return [{name: value for name, value in each.items() if name != "sources"} for each in found]


def findings(*args, stdin=None):
    return {finding["id"]: finding for finding in summarize(*args, stdin=stdin)["findings"]}
