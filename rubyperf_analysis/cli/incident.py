"""Reads an incident and its earlier side, with the options that say what change matters."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import click

from rubyperf_analysis.cli.reading import read
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.policy import Policy, parse_policy
from rubyperf_analysis.diagnosis.incident import Incident, build_incident
from rubyperf_analysis.loading.gathering import separate_sides
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions

_OPTIONS = (
    click.option("--min-effect", metavar="SHARE", help="The smallest change that matters.  [default: 10%]"),
    click.option(
        "--min-delta", metavar="TIME", help="A request time must also move by more than this.  [default: 1ms]"
    ),
    click.option("--noise", metavar="SHARE", help="Run-to-run noise to assume, such as 5%.  [default: by kind]"),
    click.option(
        "--per", metavar="N[:M]", multiple=True, help="Operations in each run: of both sides, or BEFORE:AFTER."
    ),
    click.option("--operation", metavar="NAME", help="What --per counts, for the wording, such as Time.new."),
)


def policy_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which receives them as one `policy`."""

    @functools.wraps(command)
    def with_policy(per: tuple[str, ...], **given: Any) -> None:
        values = {name: given.pop(name) for name in ("min_effect", "min_delta", "noise", "operation")}
        command(policy=parse_policy(**values, per=_parse_operations(per)), **given)

    for option in reversed(_OPTIONS):
        option(with_policy)
    return with_policy


def _parse_operations(given: tuple[str, ...]) -> tuple[float, float] | None:
    text = ":".join(given)
    if not text:
        return None
    if re.search(r"(?<!\d)\d{1,3},\d{3}(?!\d)", text):
        raise UsageError(f"--per {text} could be one count or two. Write 100000, or 100:200 for two sides.")
    counts = re.split(r"[:,]", text)
    if len(counts) > 2 or not all(re.fullmatch(r"\d[\d_]*(?:\.\d+)?", count) for count in counts):
        raise UsageError(f"--per {text} is not a count. Write 100000, or 100:200 for two sides.")
    return float(counts[0].replace("_", "")), float(counts[-1].replace("_", ""))


def read_incident(
    after: Sequence[Location],
    before: Sequence[Location],
    policy: Policy,
    options: ReadOptions,
    scheduler: str | None = None,
    *,
    keeps_requests: bool = True,
) -> Incident:
    options = replace(options, keeps_requests=keeps_requests)
    if not before and policy != Policy():
        raise UsageError("--min-effect, --min-delta, --noise, --per and --operation need a comparison. Add --before.")
    before, after = separate_sides(before, after)
    earlier = read(before, options, scheduler) if before else []
    return build_incident(read(after, options, scheduler), earlier, policy)
