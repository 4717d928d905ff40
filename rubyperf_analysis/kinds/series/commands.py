"""Names a process, and tells its role, without its arguments or environment, which may hold passwords."""

from enum import StrEnum, auto

import polars as pl


class Role(StrEnum):
    web = auto()
    jobs = auto()
    database = auto()
    other = auto()
    """Also a Ruby process that shows only as `ruby` or `bundle`."""


_PROGRAMS = {
    Role.web: "puma|unicorn(?:_rails)?|pitchfork|Passenger (?:Ruby|Rack)App|falcon|iodine|thin|rackup",
    Role.jobs: "sidekiq(?:swarm)?|resque|delayed_job|good_job|solid.queue|jobs|que|karafka|shoryuken",
    Role.database: "postgres|postmaster|mysqld|mariadbd|mongod",
}
_RUBY_PROGRAM = f"{_PROGRAMS[Role.web]}|{_PROGRAMS[Role.jobs]}"
_LAUNCHER = "(?:j|truffle)?ruby[0-9.]*|bundle|rails|rake"
_FOLDER = r"(?:(?:\.{0,2}/|bin/)(?:[^\s=]*/)?)?"
_WORKER_TITLE = (
    r"^(puma: cluster worker [0-9]+"
    r"|(?:unicorn(?:_rails)?|pitchfork) (?:\(gen:[0-9]+\) )?(?:master|monitor|mold|worker\[[0-9]+\])"
    r"|Passenger (?:RubyApp|RackApp|AppPreloader|core|watchdog)"
    r"|\[[\w/:.+ -]{1,60}\]$)"  # a thread of the kernel
)
_UNNAMED = "(unnamed)"


def title_of(command: pl.Expr) -> pl.Expr:
    """The name of the program's file. Of the rest of the line, only the names of known Ruby programs are kept."""
    line = command.str.strip_chars_start(" |\\_`-├└│─")  # the branches of a process tree
    program = line.str.extract(
        rf"^{_FOLDER}(\(?[A-Za-z][\w.+-]{{0,40}}\)?|\w+/[0-9u:]+[\w+-]*)(?:\([0-9.]+\))?:?(?:\s|$)"
    )
    known = line.str.extract(rf"\s{_FOLDER}({_RUBY_PROGRAM})(?:\s|$)")
    # After `NAME=a b`, the next word may be the rest of the value.
    after_variables = pl.coalesce(known, line.str.extract(rf"\s{_FOLDER}({_LAUNCHER})(?:\s|$)"))
    return pl.coalesce(
        line.str.extract(_WORKER_TITLE),
        pl.when(program.str.contains(f"^(?:{_LAUNCHER})$")).then(program + " " + known),
        program,
        after_variables,
        pl.when(command.is_not_null()).then(pl.lit(_UNNAMED)),
    )


def role_of(title: pl.Expr) -> pl.Expr:
    roles = (
        pl.when(title.str.contains(f"^(?:(?:{_LAUNCHER}) )?(?:{programs})(?:[ :+-]|$)")).then(pl.lit(role.value))
        for role, programs in _PROGRAMS.items()
    )
    return pl.coalesce(*roles, pl.lit(Role.other.value))


def is_ruby(title: pl.Expr) -> pl.Expr:
    return title.str.contains(f"(?i)^(?:{_LAUNCHER}|{_RUBY_PROGRAM})(?:[^a-z]|$)").fill_null(False)


def sidekiq_threads(command: pl.Expr) -> dict[str, pl.Expr]:
    """From a title such as `sidekiq 7.3.9 shop [3 of 10 busy]`."""
    title = r"^sidekiq .*\[([0-9]{1,5}) of ([0-9]{1,5}) busy\]"
    names = ("busy_workers", "max_workers")
    return {name: pl.coalesce(name, command.str.extract(title, n).cast(pl.Int64)) for n, name in enumerate(names, 1)}
