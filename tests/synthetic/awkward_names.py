"""Synthetic captures whose frames and threads are named like markup, code or maths."""

import json

NAMES = (
    "</script><script>window.broken=1</script>",
    "<img src=x onerror=window.broken=1>",
    "{{ 7*7 }} %{x} &amp; <b>bold</b>",
    r"$stdout $\frac{a$ \$ _x^2",
    "請求書#消費税を計算",
)
LONG_NAME = "Admin::" + "VeryLong::" * 40 + "Controller#index"


def profile(folder):
    path = folder / "awkward.folded"
    names = (*NAMES, LONG_NAME)
    path.write_text("".join(f"main;{name.replace(';', ',')} {100 - rank}\n" for rank, name in enumerate(names)))
    return path


def timeline(folder):
    """Each thread runs for 10 ms in turn, having waited for all those before it."""
    events = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "Ruby threads view (3.4.8)"}}]
    for tid, name in enumerate(NAMES):
        for at, state in ((1, "wants_gvl"), (10_000 * tid + 2, "running"), (10_000 * tid + 10_001, "died")):
            events += [{"ph": "E", "pid": 1, "tid": tid, "ts": at}]
            events += [{"ph": "B", "pid": 1, "tid": tid, "ts": at, "name": state}]
        events.append({"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": name}})
    path = folder / "awkward.json"
    path.write_text(json.dumps(events))
    return path
