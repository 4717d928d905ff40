"""Synthetic access logs, for cases that no real capture shows."""

import random
import time

START = 1767225600


def line(path="/a", seconds=0.01, *, second=0, status=200, method="GET", tail=None, size=100):
    at = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(START + second))
    tail = f" {seconds:.3f} {seconds:.3f}" if tail is None else tail
    return f'203.0.113.7 - - [{at}] "{method} {path} HTTP/1.1" {status} {size} "-" "curl/8"{tail}\n'


def traffic(seed, medians, count=1000, spread=0.3, hour=0, **fields):
    """Requests spread evenly over the paths, ten a second, log-normal around each path's median."""
    draw, paths = random.Random(seed), list(medians)
    chosen = (paths[number % len(paths)] for number in range(count))
    return [
        line(path, medians[path] * draw.lognormvariate(0, spread), second=3600 * hour + number // 10, **fields)
        for number, path in enumerate(chosen)
    ]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))
    return path


def rails_request(number, *, path=None, action="OrdersController#show", ms=30, parts="Views: 5.0ms", tags="", lines=3):
    """A request each second, with its number as its id. With fewer `lines`, it never completes."""
    at = time.strftime("%Y-%m-%d %H:%M:%S +0000", time.gmtime(START + number))
    texts = (
        f'Started GET "{path or f"/orders/{number}"}" for 203.0.113.7 at {at}',
        f"Processing by {action} as HTML",
        f"Completed 200 OK in {ms}ms ({parts})",
    )
    return "".join(f"[{number:032x}] {tags}{text}\n" for text in texts[:lines])
