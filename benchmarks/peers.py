"""What a user would write instead of rubyperf. Usage: peers.py nginx|duckdb|rails|gvl FILE

Each reads one layout and checks nothing. It prints its table, then one line of JSON with totals for `speed.py`.
"""

import json
import re
import sys
from pathlib import Path


def nginx(path: Path) -> dict[str, float]:
    """Endpoint percentiles of a combined log with two times appended."""
    import pandas as pd

    line = re.compile(r'\S+ \S+ \S+ \[([^\]]+)\] "(\S+) ([^ ?"]+)[^"]*" (\d+) (\d+) "[^"]*" "[^"]*" (\S+) (\S+)')
    with path.open() as log:
        rows = [line.match(each).groups() for each in log]
    frame = pd.DataFrame(rows, columns=["at", "method", "path", "status", "bytes", "took", "upstream"])
    frame["at"] = pd.to_datetime(frame["at"], format="%d/%b/%Y:%H:%M:%S %z")
    frame["took"] = frame["took"].astype(float)
    frame["path"] = frame["path"].str.replace(r"/\d+", "/:id", regex=True)
    print(frame.groupby(["method", "path"])["took"].describe(percentiles=[0.5, 0.95, 0.99]))
    return {"requests": len(frame), "total_s": frame["took"].sum(), "max_s": frame["took"].max()}


def duckdb(path: Path) -> dict[str, float]:
    """The work of `summarize` as one query: endpoints, statuses, bytes and a series by minute."""
    import duckdb

    rows = duckdb.execute(
        """
        with requests as (
            select split_part(column05, ' ', 1) as method,
                regexp_replace(split_part(split_part(column05, ' ', 2), '?', 1), '/[0-9]+', '/:id', 'g') as endpoint,
                date_trunc('minute', strptime(column03, '[%d/%b/%Y:%H:%M:%S')) as minute,
                column06 as status, column07 as bytes, column10 as seconds
            from read_csv(?, delim = ' ', quote = '"', header = false)
        )
        select method, endpoint, minute, count(*), sum(seconds) as total, quantile_disc(seconds, [0.5, 0.95, 0.99]),
            sum(bytes), count(*) filter (status >= 500), count(*) filter (status between 400 and 499)
        from requests group by grouping sets ((method, endpoint), (minute), ()) order by total desc
        """,
        [str(path)],
    ).fetchall()
    print(*rows[:15], sep="\n")
    return {"requests": rows[0][3], "total_s": rows[0][4]}


def rails(path: Path) -> dict[str, float]:
    """Each action's percentiles and parts, from a Rails log with request ids."""
    import pandas as pd

    line = re.compile(
        r".*? : \[(\w+)\] (?:Processing by (\S+)|Completed (\d+) .*? in (\d+)ms "
        r"\((?:Views: ([\d.]+)ms \| )?ActiveRecord: ([\d.]+)ms \| Allocations: (\d+))"
    )
    actions, rows = {}, []
    with path.open() as log:
        for each in log:
            if found := line.match(each):
                tag, action, *figures = found.groups()
                if action:
                    actions[tag] = action
                else:
                    rows.append((actions.pop(tag), *figures))
    frame = pd.DataFrame(rows, columns=["action", "status", "ms", "view", "db", "allocations"])
    frame = frame.set_index("action").astype(float)
    print(frame.groupby("action").describe(percentiles=[0.5, 0.95, 0.99]))
    return {"requests": len(frame), "total_s": frame["ms"].sum() / 1000}


def gvl(path: Path) -> dict[str, float]:
    """Time for each state of a well-formed trace. It gives no blame."""
    import pandas as pd

    with path.open() as trace:
        frame = pd.DataFrame([event for event in json.load(trace) if event["ph"] == "B"])
    frame["took"] = frame.groupby("tid")["ts"].shift(-1) - frame["ts"]
    print(states := frame.groupby("name")["took"].sum() / 1e6)
    return {"wants_gvl_s": states["wants_gvl"], "running_s": states["running"] + states["started_tracing"]}


if __name__ == "__main__":
    print(json.dumps({"nginx": nginx, "duckdb": duckdb, "rails": rails, "gvl": gvl}[sys.argv[1]](Path(sys.argv[2]))))
