"""Times rubyperf against pgBadger and pt-query-digest on logs of 100 MB, and checks that their totals agree.

Usage: databases.py [MEGABYTES]

Each log repeats a real one from data/, with new numbers in the statements of each copy, so that few texts are the same.
The peers take minutes, so each program runs once.
"""

import gzip
import json
import math
import random
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import RUBYPERF, Run, run

DATA = Path(__file__).parent.parent / "data"
_VALUE = re.compile(rb"(?<=[=(,] )\d+\b|(?<=[(,])\d+\b")


def write_log(sample: bytes, path: Path, megabytes: int) -> None:
    pick = random.Random(0)
    with path.open("wb") as log:
        while log.tell() < megabytes * 1e6:
            log.write(_VALUE.sub(lambda _: b"%d" % pick.randrange(1_000_000), sample))


def run_pgbadger(log: Path) -> tuple[Run, int, float]:
    report = log.with_suffix(".json")
    prefix = "%t [%p]: [%l-1] user=%u,db=%d,app=%a,client=%h "
    result = run("pgbadger", "--quiet", "--format", "stderr", "--prefix", prefix, "--outfile", report, log)
    totals = json.loads(report.read_text())["overall_stat"]["postgres"]
    return result, totals["queries_number"], sum(map(float, totals["queries_duration"].values())) / 1000


def run_pt_query_digest(log: Path) -> tuple[Run, int, float]:
    result = run("pt-query-digest", "--no-version-check", "--output", "json", log)
    totals = json.loads(result.output, strict=False)["global"]
    return result, totals["query_count"], float(totals["metrics"]["Query_time"]["sum"])


def compare(name: str, sample: bytes, run_peer: Callable[[Path], tuple[Run, int, float]], megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_log(sample, log := Path(folder, "log"), megabytes)
        ours = run(RUBYPERF, "summarize", log, "--json")
        theirs, queries, total_s = run_peer(log)
    totals = json.loads(ours.output)["totals"]
    if totals["queries"] != queries or not math.isclose(totals["total_s"], total_s, rel_tol=1e-6):
        sys.exit(f"{name} counts {queries:,} queries in {total_s} s, and rubyperf {totals}")
    print(f"{megabytes} MB, {queries:,} queries: {theirs.wall_s / ours.wall_s:.1f} times as fast as {name}")
    for program, each in (("rubyperf", ours), (name, theirs)):
        print(f"  {program:16}{each.wall_s:7.1f} s wall{each.cpu_s:7.1f} s CPU{each.peak_mb:7.0f} MB", flush=True)


def main() -> None:
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 100
    # pgBadger adds the time of a parse that is logged alone, but does not count it.
    postgresql = re.sub(rb".* ms  parse .*\n", b"", (DATA / "postgresql/pgbadger-prefix.log").read_bytes())
    compare("pgBadger", postgresql, run_pgbadger, megabytes)
    mysql = gzip.decompress((DATA / "mysql/mariadb-binary-data.log.gz").read_bytes())
    # pt-query-digest loses an entry at each banner but the first.
    compare("pt-query-digest", mysql[mysql.index(b"# Time: ") :], run_pt_query_digest, megabytes)


if __name__ == "__main__":
    main()
