"""Reads what people type around a pasted result, and tells the results of one file apart by it.

A remark stands beside a row, to point at it:

    5000  (50.0%)   5000  (50.0%)   Lint::Tree#walk  <======
    real    0m1.209s    # after
    **45.10%  ruby  libruby.so  [.] gc_mark**

Above a result stands a heading, a branch, or the command that was run:

    ### With this PR              a heading that names a side
    ======== 10 rows ========     a heading that names a case
    $ git checkout main           a branch, as is the `(main)` of a prompt
    Run 2:                        neither: it only counts repeats

Results under different headings get the heading in their name. Results with nothing to tell them apart are repeats,
unless their times show a step.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.source.reading import FRAMING

# Each mark follows a space, which keeps `Array#<<`, `Comparable#<=>` and `operator<<` whole.
_BESIDE = Regex(r"(?<=\S)\s++(?:<-|<==|<<<|<[=<] [A-Za-z]|[←⬅⇐👈🔥❗‼]|(?:#|//) |!!+|\?\?+$|\*\*+$|\((?:!+|\*)\)$).*")
_BESIDE_CODE = Regex(r"(?<=\S)\s++(?:<-|<==|<<<|[←⬅⇐👈🔥❗‼]).*")
"""The other marks are Ruby too."""
_AROUND = Regex(r"\*\*(?P<bold>\S.*\S)\*\*|(?:[-=]+>+|[→➡⇒👉])\s++(?P<pointed>.*)")

BEFORE, AFTER = 0, 1
_SIDE_WORDS = {
    BEFORE: r"without (?:this|the|my) \w+|before|old|original|baseline|master|main|trunk|upstream|unpatched|previously",
    AFTER: r"with (?:this|the|my) \w+|this (?:pr|branch|patch|commit|change)"
    r"|after|new|patched|fixed|optimi[sz]ed|proposed",
}
# Not as a part of a name such as `Time.new` or `before_action`.
_SIDE_PATTERNS = {side: Regex(rf"(?i)(?<![\w.#:])(?:{words})(?![\w#(]|\.\w)") for side, words in _SIDE_WORDS.items()}

Numbered = tuple[int, str]

_LONGEST_HEADING = 100
_MOST_PLAIN_WORDS = 8
_MOST_PLAIN_LINES = 3
"""Among more lines than this, one with no mark of a heading is taken for the program's own output."""
_MARKED = Regex(r"(?:#+ |[=*_~-]{2,}|\[|<(?:summary|h\d|b)>).*|.*(?:[:：]|[=*_~-]{2})")
_MARKS = Regex(r"</?\w+>|[`*]|^[\s#=_~>\[-]+|[\s#=_~:：.\]-]+$")
_COUNTER = Regex(
    r"(?i)[(\[]?(?:\b(?:run|try|trial|attempt|round|take|iteration|pass|sample|repeat)\s*#?\d+(?:\s*(?:/|of)\s*\d+)?"
    r"|\b(?:\d+(?:st|nd|rd|th)|first|second|third|fourth|fifth|another) (?:run|try|time|attempt)"
    r"|^(?:and )?again$)[)\]]?"
)
_MEASURED = Regex(r"(?i)\d ?(?:[mnuµ]?s|sec\w*|[kmg]i?b|%)(?!\w)|\d:\d\d|\b(?:seed|pid)\b|\b[0-9a-f]{16}")
"""A program's own line, which differs from one repeat to the next."""
_PROMPT_END = Regex(r"^(?:➜\s+\S+\s+(?:git:\S+\s+)?(?:✗\s+)?|.*?[$%#>❯](?:\s+|$))")
_CHECKOUT = Regex(r"\bgit (?:(?:checkout|switch|co)(?: -\w+)* ([\w./~^-]+)|(stash(?: pop| apply)?)\b)")
_PROMPT_BRANCH = Regex(r"\S ?[(\[]([\w./-]+)[ *+]*[)\]]")

_EVEN_STEP = 1.1
"""Two halves this far apart differ by as much as `compare` calls a change."""
_ANY_STEP = 2
"""Neighbours this far apart are no repeats, unless they are in a loop, where one run may have been disturbed."""
_FEWEST_IN_A_LOOP = 5


def split_remark(line: str, *, is_code: bool = False) -> tuple[str, str]:
    """Split a stripped line into what the tool wrote and what was typed after it."""
    beside = (_BESIDE_CODE if is_code else _BESIDE).search(line)
    own = line[: beside.start()] if beside else line
    around = _AROUND.fullmatch(own)
    return (around["bold"] or around["pointed"]) if around else own, beside[0].strip() if beside else ""


def find_side(text: str) -> int | None:
    """By its first such word, so that `Before this PR` is before."""
    found = [(match.start(), side) for side, pattern in _SIDE_PATTERNS.items() if (match := pattern.search(text))]
    return min(found)[1] if found else None


def drop_side(text: str) -> str:
    for pattern in _SIDE_PATTERNS.values():
        text = pattern.sub("", text)
    return " ".join(text.replace("()", "").split()).strip(" :,-")


@dataclass(frozen=True)
class Heading:
    number: int
    text: str
    is_sure: bool
    """It is marked as a heading or names a side. Otherwise it may be the last output of the run before."""


def find_headings(lines: Sequence[Numbered]) -> list[Heading]:
    """The lines that could be headings, the likeliest last."""
    own = [(number, line) for number, line in lines if not re.match(FRAMING, line)]
    underlined = {number - 1 for number, line in own if not line.strip("=-")}
    worded = [(number, line) for number, line in own if re.search(r"\w", line)]
    found = [Heading(number, branch, True) for number, line in lines if (branch := _find_branch(line))]
    for number, line in worded:
        text = " ".join(_MARKS.sub("", _COUNTER.sub("", _MARKS.sub("", line[:_LONGEST_HEADING]))).split())
        is_short = len(text.split()) <= _MOST_PLAIN_WORDS
        if not re.search(r"[^\W\d]|\d\.\d", text) or len(line) > 2 * _LONGEST_HEADING:
            continue
        is_marked = number in underlined or bool(_MARKED.fullmatch(line))
        if find_side(text) is not None and (is_marked or is_short):
            found.append(Heading(number, text, True))
        elif not _MEASURED.search(text) and (is_marked or (is_short and len(worded) <= _MOST_PLAIN_LINES)):
            found.append(Heading(number, text, is_marked))
    return sorted(found, key=lambda heading: heading.is_sure)


def find_command(lines: Sequence[Numbered]) -> str:
    """The last command that was typed at a prompt."""
    prompts = (line for _, line in reversed(lines) if re.match(FRAMING, line) and _PROMPT_END.match(line))
    return next(filter(None, (_PROMPT_END.sub("", line)[:_LONGEST_HEADING] for line in prompts)), "")


def _find_branch(line: str) -> str:
    if not re.match(FRAMING, line):
        return ""
    if checkout := _CHECKOUT.search(line):
        return checkout[1] or f"git {checkout[2]}"
    prompt = _PROMPT_END.match(line)
    return branch[1] if prompt and (branch := _PROMPT_BRANCH.search(prompt[0])) else ""


@dataclass(kw_only=True)
class Pasted:
    """A result, with what stood above it. `tell_apart` sets the last three fields."""

    name: str
    time_s: float | None
    spread_s: float
    above: Sequence[Numbered]
    step: int | None = None
    side: int | None = None
    paired_name: str | None = None


@dataclass(frozen=True)
class _Place:
    """Where a result stands. Each field holds until a later line replaces it."""

    side: str = ""
    title: str = ""
    command: str = ""


def tell_apart(results: Sequence[Pasted]) -> set[int]:
    """Name each result and give it its side. Return the numbers of the lines that served as headings."""
    headings = [find_headings(result.above) for result in results]
    places = _find_places(results, headings)
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        by_name[result.name].append(index)
    parts: list[tuple[str, ...]] = [()] * len(results)
    for indexes in by_name.values():
        for index, part in zip(indexes, _find_distinguishing_parts([places[index] for index in indexes]), strict=True):
            parts[index] = part
    alike: defaultdict[str, list[Pasted]] = defaultdict(list)
    for result, part in zip(results, parts, strict=True):
        alike[_qualify_name(result.name, part)].append(result)
    for repeats in alike.values():
        _mark_steps(repeats)
    _mark_sides(results, places, parts)
    for result, part in zip(results, parts, strict=True):
        result.name = _qualify_name(result.name, part)
    shown = {text for part in parts for text in part} | {place.side for place in places}
    return {heading.number for each in headings for heading in each if heading.text in shown}


def _qualify_name(name: str, part: Sequence[str]) -> str:
    return f"{name} ({', '.join(filter(None, part)) or 'no heading'})" if part else name


def _find_places(results: Sequence[Pasted], headings: list[list[Heading]]) -> list[_Place]:
    """Sides are a level of their own only if both are named: `main` and `my-branch` are two titles."""
    has_sides = {BEFORE, AFTER} <= {find_side(heading.text) for each in headings for heading in each}
    places: list[_Place] = []
    place, names = _Place(), set[str]()
    for result, found in zip(results, headings, strict=True):
        if starts_anew := not names or result.name in names:
            names = set()
        names.add(result.name)
        sided = sorted((each for each in found if find_side(each.text) is not None), key=lambda each: -len(each.text))
        titles = [each for each in found if each not in sided and (each.is_sure or starts_anew)]
        titles += [] if has_sides else sided
        stated = {
            "side": sided[-1].text if sided and has_sides else "",
            "title": titles[-1].text if titles else "",
            "command": find_command(result.above),
        }
        new = {field: text for field, text in stated.items() if text}
        # A paste often lacks its first prompt, and a plain line may be what every run prints at its end.
        lost = {field: new[field] for field in new.keys() - {"side"} if not getattr(place, field)}
        if titles and titles[-1].is_sure:
            lost.pop("title", None)
        place = replace(place, **new)
        places = [*(replace(each, **lost) for each in places), place] if lost else [*places, place]
    return places


def _find_distinguishing_parts(places: list[_Place]) -> list[tuple[str, ...]]:
    """For each place, the fewest of its fields that tell it from the others."""
    parts: list[tuple[str, ...]] = [()] * len(places)
    for texts in zip(*(vars(place).values() for place in places), strict=True):
        longer = [(*part, text) for part, text in zip(parts, texts, strict=True)]
        parts = longer if len(set(longer)) > len(set(parts)) else parts
    return parts


def _mark_steps(repeats: list[Pasted]) -> None:
    times = [each.time_s for each in repeats if each.time_s]
    if len(times) < max(2, len(repeats)):
        return
    half = len(times) // 2
    if len(times) % 2 == 0 and _are_apart(times[:half], times[half:], max(each.spread_s for each in repeats)):
        steps = [1] * half + [2] * half
    elif len(times) < _FEWEST_IN_A_LOOP:
        steps = list(accumulate((max(pair) >= _ANY_STEP * min(pair) for pair in pairwise(times)), initial=1))
    else:
        cuts = (cut for cut in range(2, len(times) - 1) if _are_apart(times[:cut], times[cut:], 0, _ANY_STEP))
        cut = next(cuts, len(times))
        steps = [1] * cut + [2] * (len(times) - cut)
    if steps[-1] > 1:
        for result, step in zip(repeats, steps, strict=True):
            result.step = step


def _are_apart(first: list[float], second: list[float], spread_s: float, ratio: float = _EVEN_STEP) -> bool:
    quick, slow = sorted((first, second), key=max)
    scatter = max(spread_s, max(quick) - min(quick), max(slow) - min(slow))
    return min(slow) > ratio * max(quick) and min(slow) - max(quick) > scatter


def _mark_sides(results: Sequence[Pasted], places: list[_Place], parts: list[tuple[str, ...]]) -> None:
    """Take the first way of parting the results that gives two sides."""
    names = [result.name for result in results]
    full_names = list(map(_qualify_name, names, parts))
    sides = [place.side for place in places]
    cases = [
        _qualify_name(name, [text for text in part if text != side])
        for name, part, side in zip(names, parts, sides, strict=True)
    ]
    rounds = [str(each.step or names[: index + 1].count(each.name)) for index, each in enumerate(results)]
    worded = [{BEFORE: "before", AFTER: "after", None: ""}[find_side(name)] for name in full_names]
    ways: list[tuple[Sequence[str | None], list[str]]] = [(sides, cases)]
    if len({name for name, word in zip(full_names, worded, strict=True) if word}) == len(set(full_names)):
        paired = list(map(drop_side, full_names))
        if len(set(full_names)) == 2 * len(set(paired)):
            ways.append((worded, [name or "real" for name in paired]))
    if any(parts):
        ways.append(([", ".join(part) if part else None for part in parts], names))
    else:
        ways.append((rounds, names))
    for labels, paired_names in ways:
        two = list(dict.fromkeys(label for label in labels if label is not None))
        if len(two) == 2:
            order = two[::-1] if _is_reversed(*two) else two
            for result, label, name in zip(results, labels, paired_names, strict=True):
                if label is not None:
                    result.side, result.paired_name = order.index(label), name
            return


def _is_reversed(first: str, second: str) -> bool:
    """`main` is what a branch is compared with, but it comes after a release."""
    sides = find_side(first), find_side(second)
    if sides == (None, BEFORE) and re.search(r"\d\.\d", first):
        return False
    return sides in ((AFTER, BEFORE), (AFTER, None), (None, BEFORE))
