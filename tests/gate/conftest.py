import pytest

from rubyperf_analysis.gate import engine
from rubyperf_analysis.gate.check import parse_check
from rubyperf_analysis.gate.outcome import as_plain_text
from tests.helpers import DATA


@pytest.fixture
def ruled():
    """Run a check with paths from data/, and return its status and what it says."""

    def run(trace, **keys):
        outcome = engine.run_check(parse_check({"trace": trace, **keys}, DATA))
        return outcome.status, as_plain_text(outcome)

    return run


@pytest.fixture
def synthetic_log(tmp_path):
    """Write a made-up access log from (count, request, status, seconds)."""

    def write(*groups, name="synthetic.log"):
        line = '203.0.113.9 - - [31/Jan/2026:09:30:00 +0000] "{} HTTP/1.1" {} 512 "-" "curl/8"{}\n'
        path = tmp_path / name
        path.write_text(
            "".join(
                line.format(request, status, "" if seconds is None else f" rt={seconds:.3f}") * count
                for count, request, status, seconds in groups
            )
        )
        return path

    return write
