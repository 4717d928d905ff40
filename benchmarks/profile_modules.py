"""Where `rubyperf summarize` spends its CPU time, by module. Usage: python benchmarks/profile_modules.py FILE

Everything runs on one thread, and time inside Polars is charged to the module that called it.
"""

import contextlib
import io
import os
import sys
import time
from collections import Counter
from types import FrameType

PACKAGE = "rubyperf_analysis"
IMPORTS = "(imports)"
SMALLEST_SHARE = 0.02


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.stack = [IMPORTS]
        self.since = time.perf_counter()

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        module = frame.f_globals.get("__name__", "")
        if event not in ("call", "return") or not module.startswith(PACKAGE):
            return
        now = time.perf_counter()
        self.seconds[self.stack[-1]] += now - self.since
        self.since = now
        if event == "return":
            self.stack.pop()
        else:
            importing = frame.f_code.co_name == "<module>" or IMPORTS in self.stack[1:]
            self.stack.append(IMPORTS if importing else module.removeprefix(PACKAGE + "."))


def main() -> None:
    os.environ["POLARS_MAX_THREADS"] = "1"
    start = time.perf_counter()
    from rubyperf_analysis import cli
    from rubyperf_analysis.source import ahead

    ahead.run_ahead, ahead.map_in_threads = iter, map
    cli.allocator.tune()
    import rubyperf_analysis.cli.summarize  # noqa: F401

    stopwatch = Stopwatch()
    stopwatch.seconds[IMPORTS] = stopwatch.since - start
    sys.argv = ["rubyperf", "summarize", sys.argv[1], "--json"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        sys.setprofile(stopwatch)
        cli.main()
    sys.setprofile(None)
    total = stopwatch.seconds.total()
    for module, seconds in stopwatch.seconds.most_common():
        if seconds >= SMALLEST_SHARE * total:
            print(f"{seconds:5.2f} s {seconds / total:4.0%}  {module}")
    print(f"{total:5.2f} s in all")


if __name__ == "__main__":
    main()
