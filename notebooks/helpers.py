"""What the notebooks share, so that their cells stay short."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from uuid import uuid4

import rubyperf_analysis as rp

_WIDTH = 110


def say(text: str) -> None:
    """Print a sentence, which Jupyter would break in the middle of a number."""
    print(textwrap.fill(text, _WIDTH))


def verdict(comparison: rp.Comparison) -> None:
    say(comparison.sentence)


def check(trace: str, rules: str) -> None:
    """Run `rubyperf check`, as CI would, on a `rubyperf.toml` that holds this trace to these rules."""
    config = Path(f".{uuid4()}.toml")
    config.write_text(f"[[check]]\ntrace = {json.dumps(trace)}\n{rules}", encoding="utf-8")
    try:
        command = [sys.executable, "-X", "utf8", "-m", "rubyperf_analysis", "check", "--config", config]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"COLUMNS": str(_WIDTH)})
    finally:
        config.unlink()
    print(f"{done.stdout}{done.stderr}Exit status {done.returncode}")
