"""Draws the pictures of the docs from captures in data/. Run it with `.venv/bin/python docs/images/draw.py`."""

from pathlib import Path

import rubyperf_analysis as rp

HERE = Path(__file__).resolve().parent
DATA = HERE.parent.parent / "data"

starved = rp.load(DATA / "gvl/story/case3-cpu-and-io.json")
tz_set = rp.compare(*(DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc")))
locked = rp.incident(DATA / "production/pg-03/during")
figures = {"overview": locked.plot("overview"), "gvl-timeline": starved.plot(top=5), "before-after": tz_set.plot(top=6)}

for name, figure in figures.items():
    figure.savefig(HERE / f"{name}.png", metadata={"Software": None})
