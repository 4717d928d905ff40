"""Names a process, and tells its role, without its arguments or environment, which may hold passwords."""

import re

import polars as pl

from rubyperf_analysis.common.regex import Regex

_PROGRAMS = {
    "web": "puma|unicorn(?:_rails)?|pitchfork|Passenger (?:Ruby|Rack)App|falcon|iodine|thin|rackup",
    "jobs": "sidekiq(?:swarm)?|resque|delayed_job|good_job|solid.queue|jobs|que|karafka|shoryuken",
    "database": "postgres|postmaster|mysqld|mariadbd|mongod",
}
_RUBY_PROGRAM = f"{_PROGRAMS['web']}|{_PROGRAMS['jobs']}"
_LAUNCHER = "(?:j|truffle)?ruby[0-9.]*|bundle|rails|rake"
_FOLDER = r"(?:(?:\.{0,2}/|bin/)(?:[^\s=]*/)?)?"
_PROGRAM = Regex(rf"{_FOLDER}(\(?[A-Za-z][\w.+-]{{0,40}}\)?|\w+/[0-9u:]+[\w+-]*)(?:\([0-9.]+\))?:?(?:\s|$)")
_WORKER_TITLE = Regex(
    r"^(puma: cluster worker [0-9]+"
    r"|(?:unicorn(?:_rails)?|pitchfork) (?:\(gen:[0-9]+\) )?(?:master|monitor|mold|worker\[[0-9]+\])"
    r"|Passenger (?:RubyApp|RackApp|AppPreloader|core|watchdog)"
    r"|\[[\w/:.+ -]{1,60}\]$)"  # a thread of the kernel
)


def find_title(command: str) -> str:
    """The name of the program's file. Of the rest of the line, only the names of known Ruby programs are kept."""
    line = command.lstrip(" |\\_`-├└│─")  # the branches of a process tree
    if worker := _WORKER_TITLE.match(line):
        return worker[0]
    known, launcher = (re.search(rf"\s{_FOLDER}({names})(?:\s|$)", line) for names in (_RUBY_PROGRAM, _LAUNCHER))
    if program := _PROGRAM.match(line):
        return f"{program[1]} {known[1]}" if known and re.fullmatch(_LAUNCHER, program[1]) else program[1]
    # After `NAME=a b`, the next word may be the rest of the value, so only a known name will do.
    return found[1] if (found := known or launcher) else "(unnamed)"


def find_role(title: pl.Expr) -> pl.Expr:
    """`web`, `jobs`, `database` or `other`. A Ruby process that shows only as `ruby` or `bundle` is the last."""
    roles = (
        pl.when(title.str.contains(f"^(?:(?:{_LAUNCHER}) )?(?:{programs})(?:[ :+-]|$)")).then(pl.lit(role))
        for role, programs in _PROGRAMS.items()
    )
    return pl.coalesce(*roles, pl.lit("other"))


def is_ruby(title: pl.Expr) -> pl.Expr:
    return title.str.contains(f"(?i)^(?:{_LAUNCHER}|{_RUBY_PROGRAM})(?:[^a-z]|$)").fill_null(False)


def parse_sidekiq_threads(command: pl.Expr) -> dict[str, pl.Expr]:
    """From a title such as `sidekiq 7.3.9 shop [3 of 10 busy]`."""
    title = r"^sidekiq .*\[([0-9]{1,5}) of ([0-9]{1,5}) busy\]"
    names = ("busy_workers", "max_workers")
    return {name: pl.coalesce(name, command.str.extract(title, n).cast(pl.Int64)) for n, name in enumerate(names, 1)}
