"""Times whole rubyperf processes beside what each should be measured against, and prints docs/performance.md's table.

A row whose peer is not installed says so: goaccess and stackprof come from Debian, inferno-collapse-perf from
`cargo install inferno`, and the earlier release from this clone's history. Where both sides print totals, the script
fails if they differ. All rows together need 4 GB of temporary space.
"""

import argparse
import compileall
import gzip
import json
import lzma
import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import inputs
from measure import RUBYPERF, Run, median, run

HERE = Path(__file__).parent
LINES = 1_000_000
DAY_REQUESTS = 150_000
SMALL_FILES = 1_000
EARLIER_RELEASE = "5826984"

Command = tuple[object, ...]
Totals = dict[str, float]


def write_day(folder: Path, requests: int) -> None:
    command = [sys.executable, HERE / "make_day.py", "deploy", folder, f"--requests={requests}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def join_day(day: Path, folder: Path) -> None:
    """The day's lines in two plain files."""
    folder.mkdir()
    for log in sorted(day.glob("*/*"), reverse=True):
        with (folder / f"{log.name.partition('.')[0]}.log").open("ab") as joined:
            joined.write(gzip.decompress(log.read_bytes()) if log.suffix == ".gz" else log.read_bytes())


def split_log(log: Path, folder: Path, files: int) -> None:
    folder.mkdir()
    with log.open() as lines:
        for number in range(files):
            inputs.written(folder / f"access-{number:02}.log", islice(lines, math.ceil(LINES / files)))


def write_dump(path: Path) -> None:
    """Ruby writes the Marshal, and the peer needs Ruby anyway."""
    inputs.written(path, inputs.stackprof_json(26_000))
    convert = (
        "d = JSON.parse(File.read(ARGV[0]), symbolize_names: true); d[:mode] = :cpu;"
        "d[:frames].transform_keys! { |id| id.to_s.to_i }; File.binwrite(ARGV[0], Marshal.dump(d))"
    )
    subprocess.run(["ruby", "-rjson", "-e", convert, path], check=True)


def copy_dumps(folder: Path) -> None:
    folder.mkdir()
    for number in range(SMALL_FILES):
        shutil.copy(inputs.DATA / "stackprof/story/merge-after.dump", folder / f"stackprof-cpu-{number}.dump")


def write_thread_files(folder: Path) -> None:
    trace = gzip.decompress((inputs.DATA / "strace/raw-follow-tt-durations.txt.gz").read_bytes()).decode()
    calls = [line.split(None, 1)[1] for line in trace.splitlines(True) if not re.search("unfinished|resumed", line)]
    folder.mkdir()
    for number in range(SMALL_FILES):
        (folder / f"trace.{2000 + number}").write_text("".join(calls[1:301]))


def check_out_release(folder: Path) -> None:
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "-C", HERE.parent, "archive", "-o", archive, EARLIER_RELEASE], check=True)
    shutil.unpack_archive(archive, folder)
    compileall.compile_dir(folder / "rubyperf_analysis", quiet=1)


class Inputs:
    """Makes each input once, when a row first asks for it. A real capture of that name is taken in its place."""

    def __init__(self, scratch: Path, captures: Path | None) -> None:
        self.scratch, self._captures = scratch, captures or scratch
        texts: dict[str, Callable[[], Iterator[str]]] = {
            "combined.log": lambda: inputs.access_log("combined", LINES),
            "distinct.log": lambda: inputs.access_log("combined", LINES, distinct=True),
            "rails.log": lambda: inputs.rails_log(200_000),
            "gvl.json": lambda: inputs.gvl_trace(600_000),
            "perf.txt": lambda: inputs.repeated("perf/story/ruby-2.4.1-tz-unset-dwarf-script.txt.gz", 286),
            "strace.txt": lambda: inputs.repeated("strace/raw-follow-tt-durations.txt.gz", 208),
            "threads.txt": lambda: (each.read_text() for each in self["threads"].iterdir()),
        }
        self._makers: dict[str, Callable[[Path], object]] = {
            **{name: lambda path, text=text: inputs.written(path, text()) for name, text in texts.items()},
            "day": lambda path: write_day(path, DAY_REQUESTS),
            "ten-days": lambda path: write_day(path, 10 * DAY_REQUESTS),
            "joined-day": lambda path: join_day(self["day"], path),
            "48-logs": lambda path: split_log(self["combined.log"], path, 48),
            "stackprof.dump": write_dump,
            "dumps": copy_dumps,
            "threads": write_thread_files,
            "release": check_out_release,
        }

    def __getitem__(self, name: str) -> Path:
        if (self._captures / name).exists():
            return self._captures / name
        if not (path := self.scratch / name).exists():
            if (packed := self._captures / f"{name}.xz").exists():
                with lzma.open(packed) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
            else:
                self._makers[name](path)
        return path


@dataclass(frozen=True)
class Side:
    title: str
    command: Callable[[Inputs], Command]
    totals: Callable[[str], Totals] = lambda _: {}
    """From its output, under rubyperf's names."""
    needs: str = sys.executable


def own_totals(output: str) -> Totals:
    return json.loads(output.splitlines()[0])["totals"]


def summarize(title: str, name: str) -> Side:
    return Side(title, lambda made: (RUBYPERF, "summarize", "--json", made[name]), own_totals)


def explain(title: str, name: str) -> Side:
    return Side(title, lambda made: (RUBYPERF, "explain", made[name]))


def script(title: str, peer: str, name: str) -> Side:
    return Side(
        title,
        lambda made: (sys.executable, HERE / "peers.py", peer, made[name]),
        lambda output: json.loads(output.splitlines()[-1]),
    )


def stackprof(files: Callable[[Inputs], list[Path]]) -> Side:
    def totals(output: str) -> Totals:
        samples, gc_samples = re.search(r"Samples: (\d+).*\s+GC: (\d+)", output).groups()
        return {"samples": int(samples), "gc_samples": int(gc_samples)}

    return Side("The `stackprof` command", lambda made: ("stackprof", *files(made)), totals, needs="stackprof")


DAY = explain("`explain` on a day of three hosts", "day")
JOINED_DAY = Side(
    "`summarize` on the same lines in two files", lambda made: (RUBYPERF, "summarize", made["joined-day"])
)
REPORT = Side("`report` on that day", lambda made: (RUBYPERF, "report", made["day"], "-o", made.scratch / "day.html"))
NGINX = summarize("1M nginx lines", "combined.log")
GOACCESS = Side(
    "GoAccess",
    lambda made: (
        *("goaccess", "--no-global-config", "--no-progress", "--date-format=%d/%b/%Y", "--time-format=%T", "-ojson"),
        *('--log-format=%h %^[%d:%t %^] "%r" %s %b "%R" "%u" %T %^', made["combined.log"]),
    ),
    lambda output: {"requests": json.loads(output)["general"]["valid_requests"]},
    needs="goaccess",
)
INFERNO = Side(
    "inferno-collapse-perf",
    lambda made: ("inferno-collapse-perf", made["perf.txt"]),
    # It weighs by period, which for cpu-clock is nanoseconds.
    lambda output: {"total_s": sum(int(line.rpartition(" ")[2]) for line in output.splitlines()) / 1e9},
    needs="inferno-collapse-perf",
)
RELEASE = Side(
    "rubyperf 0.1.0",
    lambda made: (
        *("env", f"PYTHONPATH={made['release']}", sys.executable, "-P", "-m", "rubyperf_analysis"),
        *("summarize", "--json", made["strace.txt"]),
    ),
    own_totals,
    needs="git",
)
ROWS: dict[str, tuple[Side, Side]] = {
    "day-explain": (DAY, JOINED_DAY),
    "day-tenfold": (explain("The same with ten times the requests", "ten-days"), DAY),
    "day-report": (REPORT, JOINED_DAY),
    "nginx-files": (summarize("1M nginx lines in 48 files", "48-logs"), summarize("One file", "combined.log")),
    "nginx-duckdb": (NGINX, script("DuckDB", "duckdb", "combined.log")),
    "nginx-pandas": (NGINX, script("pandas", "nginx", "combined.log")),
    "nginx-goaccess": (NGINX, GOACCESS),
    "nginx-distinct": (Side("The same, every path different", summarize("", "distinct.log").command), NGINX),
    "rails": (summarize("Rails log, 200,000 requests", "rails.log"), script("pandas", "rails", "rails.log")),
    "gvl": (summarize("gvl-tracing, 259 MB", "gvl.json"), script("pandas", "gvl", "gvl.json")),
    "stackprof-large": (
        summarize("stackprof, 28 MB", "stackprof.dump"),
        stackprof(lambda made: [made["stackprof.dump"]]),
    ),
    "stackprof-files": (summarize("1,000 small dumps", "dumps"), stackprof(lambda made: [*made["dumps"].iterdir()])),
    "perf": (summarize("perf script, 286 MB", "perf.txt"), INFERNO),
    "strace-large": (summarize("Timed raw strace, 208 MB", "strace.txt"), RELEASE),
    "strace-files": (summarize("1,000 `strace -ff` files", "threads"), summarize("One file", "threads.txt")),
}


def measure_row(ours: Side, theirs: Side, made: Inputs, rounds: int) -> tuple[Run, Run]:
    """The two take turns, so that both meet the same drift."""
    commands = ours.command(made), theirs.command(made)
    turns = [[run(*command) for command in commands] for _ in range(rounds)]
    own, other = (median(list(runs)) for runs in zip(*turns, strict=True))
    own_figures, other_figures = ours.totals(own.output), theirs.totals(other.output)
    for name in own_figures.keys() & other_figures.keys():
        if not math.isclose(own_figures[name] or 0, other_figures[name] or 0, rel_tol=1e-3):
            sys.exit(f"{ours.title}: {name} is {own_figures[name]}, and {theirs.title} says {other_figures[name]}")
    return own, other


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"the start of a row's name: {', '.join(ROWS)}")
    parser.add_argument("--captures", type=Path, help="holds gvl.json, perf.txt, stackprof.dump or strace.txt, or .xz")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    chosen = [name for name in ROWS if name.startswith(tuple(args.rows or [""]))]
    if not chosen or (args.captures and not args.captures.is_dir()):
        parser.error("name at least one row that exists, and a folder after --captures")
    compileall.compile_dir(HERE.parent / "rubyperf_analysis", quiet=1)  # as a wheel's install does
    print("| Work | Wall s | CPU s | Peak MB | Beside | Its wall s | Our speed |\n|---|--:|--:|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        made = Inputs(Path(scratch), args.captures)
        for ours, theirs in map(ROWS.get, chosen):
            if not shutil.which(theirs.needs):
                print(f"| {ours.title} | | | | {theirs.title}: not installed | | |")
                continue
            own, other = measure_row(ours, theirs, made, args.rounds)
            figures = f"{own.wall_s:.2f} | {own.cpu_s:.2f} | {own.peak_mb:.0f}"
            ratio = other.wall_s / own.wall_s
            print(f"| {ours.title} | {figures} | {theirs.title} | {other.wall_s:.2f} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
