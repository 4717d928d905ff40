"""Synthetic gvl-tracing files, for sizes and loads that no real capture here has. Times are microseconds."""

import heapq
from collections import deque


def trace_text(changes, names=None, pid=7):
    """Write (time, tid, state) as the gem does, and stop at the last time."""
    changes = sorted(changes, key=lambda change: change[0])
    lines = [f'{{"ph": "M", "pid": {pid}, "name": "process_name", "args": {{"name": "Ruby threads view (3.4.8)"}}}}']
    for at, tid, state in (*changes, (*changes[-1][:2], "stopped_tracing")):
        common = f'"pid": {pid}, "tid": {tid}, "ts": {at:.6f}'
        lines += [f'{{"ph": "E", {common}}}', f'{{"ph": "B", {common}, "name": "{state}"}}']
    for tid, name in (names or {}).items():
        lines.append(f'{{"ph": "M", "pid": {pid}, "tid": {tid}, "name": "thread_name", "args": {{"name": "{name}"}}}}')
    return "[\n  " + ",\n  ".join(lines) + "\n]\n"


def scheduled(programs, timeslice=100_000, starts=None):
    """Run threads on one first-come lock. A program is a list of (CPU time, IO time)."""
    steps = [deque(program) for program in programs]
    ready = sorted((start, tid) for tid, start in enumerate(starts or [0] * len(programs)))
    changes, now = [], 0
    while ready:
        since, tid = heapq.heappop(ready)
        now = max(now, since)
        changes += [(since, tid, "wants_gvl"), (now, tid, "running")]
        cpu, io = steps[tid].popleft()
        allowed = max(ready[0][0] - now, 0) + timeslice if ready else cpu
        if cpu > allowed:
            steps[tid].appendleft((cpu - allowed, io))
            cpu, io = allowed, 1
        now += cpu
        changes.append((now, tid, "waiting" if steps[tid] else "died"))
        if steps[tid]:
            heapq.heappush(ready, (now + io, tid))
    return changes
