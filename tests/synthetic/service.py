"""A synthetic Rails service behind nginx, whose requests a test changes before they are written."""

import random
import time
from dataclasses import dataclass, field

from tests.synthetic.logs import START, write

ACTIONS = {
    "/": ("Home#index", 20),
    "/users/7": ("Users#show", 50),
    "/search": ("Search#index", 100),
    "/orders": ("Orders#index", 60),
}


@dataclass
class Request:
    second: float
    path: str
    action: str
    app_ms: float
    db_ms: float
    view_ms: float
    host: str
    account: int
    client: str = "203.0.113.9"
    queue_ms: float = 1.0
    client_ms: float = 0.0
    queries: int = 4
    status: int = 200
    lines: list = field(default_factory=list)
    last_lines: list = field(default_factory=list)

    @property
    def ms(self):
        return self.app_ms + self.db_ms + self.view_ms


def traffic(count=3000, *, seed=1, rate=5.0, first=0, hosts=("web1", "web2")):
    draw, made = random.Random(seed), []
    for number in range(count):
        path = draw.choice(list(ACTIONS))
        action, ms = ACTIONS[path]
        parts = (ms * share * draw.lognormvariate(0, 0.2) for share in (0.3, 0.3, 0.4))
        client = f"203.0.113.{draw.randrange(40)}"
        made.append(
            Request(first + number / rate, path, action, *parts, draw.choice(hosts), draw.randrange(20), client)
        )
    return made


def between(requests, start, end, **keys):
    return [each for each in requests if start <= each.second < end and keys.items() <= vars(each).items()]


def _rails_lines(number, each):
    began = START + each.second + each.queue_ms / 1000

    def head(at):
        clock = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at))
        return f"I, [{clock}.{int(at % 1 * 1e6):06} #41]  INFO -- : [{number:032x}] [account={each.account}] "

    controller, action = each.action.split("#")
    started = f'Started GET "{each.path}" for {each.client} at {time.strftime("%F %T +0000", time.gmtime(began))}'
    parts = (
        f"Views: {each.view_ms:.1f}ms | ActiveRecord: {each.db_ms:.1f}ms ({each.queries} queries, 0 cached) | GC: 0.0ms"
    )
    first = [started, f"Processing by {controller}Controller#{action} as HTML", *each.lines]
    last = [f"Completed {each.status} OK in {each.ms:.0f}ms ({parts})", *each.last_lines]
    return [f"{head(at)}{text}\n" for at, texts in ((began, first), (began + each.ms / 1000, last)) for text in texts]


def _nginx_line(number, each):
    upstream = (each.ms + each.queue_ms) / 1000
    whole = upstream + each.client_ms / 1000
    when = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(START + each.second + whole))
    times = f"rt={whole:.3f} urt={upstream:.3f} request_id={number:032x}"
    return f'{each.client} - - [{when}] "GET {each.path} HTTP/1.1" {each.status} 512 "-" "curl/8" {times}\n'


def write_logs(folder, requests, logs=("production.log", "access.log")):
    numbered = list(enumerate(sorted(requests, key=lambda each: each.second), 1))
    for host in {each.host for each in requests}:
        own = [(number, each) for number, each in numbered if each.host == host]
        if "production.log" in logs:
            write(folder / host / "production.log", [line for pair in own for line in _rails_lines(*pair)])
        if "access.log" in logs:
            write(folder / host / "access.log", [_nginx_line(*pair) for pair in own])
    return folder
