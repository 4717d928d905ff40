"""Renders blocks as aligned text: coloured on a terminal, plain in a pipe."""

import io
from collections.abc import Iterator, Sequence
from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.outputs.blocks import Block, Facts, Grid, Heading, Paragraph, list_parts

_PROSE_WIDTH = 110
_PIPED_NAME_WIDTH = 90
_NARROWEST_NAME = 16
_GAP = "  "
_STYLES = {
    "quiet": "dim",
    "warning": "yellow",
    "better": "bold green",
    "worse": "bold red",
    "mixed": "bold yellow",
    "same": "bold",
    "inconclusive": "bold",
    "confirmed": "bold red",
    "suspected": "bold yellow",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Left to the command line, because Rich would exit with the status of a failed gate."""
        raise BrokenPipeError


def show(blocks: Sequence[Block], file: IO[str]) -> None:
    _print_blocks(blocks, _Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False))


def _print_blocks(blocks: Sequence[Block], console: Console) -> None:
    previous: Block | None = None
    for block in blocks:
        continues_notes = (
            isinstance(previous, Paragraph) and isinstance(block, Paragraph) and previous.tone == block.tone
        )
        if previous is not None and not continues_notes:
            console.print()
        for line in _lay_out_block(block, console):
            line.rstrip()
            console.print(line, soft_wrap=True)
        previous = block


def as_text(blocks: Sequence[Block]) -> str:
    buffer = io.StringIO()
    _print_blocks(blocks, _Console(file=buffer, force_terminal=False, force_jupyter=False, color_system=None))
    return buffer.getvalue().rstrip("\n")


def _lay_out_block(block: Block, console: Console) -> Iterator[Text]:
    width = min(console.width, _PROSE_WIDTH) if console.is_terminal else None
    match block:
        case Heading():
            yield Text(make_printable(block.text), "bold")
            if block.detail:
                yield Text(make_printable(block.detail), "dim")
        case Paragraph():
            yield from _wrap(Text(make_printable(block.text), _STYLES.get(block.tone, "")), console, width)
        case Facts():
            yield from _lay_out_facts(block, width or _PROSE_WIDTH)
        case Grid():
            yield from _lay_out_grid(block, console.width if console.is_terminal else None)
        case Finding():
            tag = (f"{block.id} ({block.confidence})", _STYLES[block.confidence])
            yield from _wrap(Text.assemble(tag, ": ", (make_printable(block.title), "bold")), console, width)
            for name, text in list_parts(block):
                for index, line in enumerate(_wrap(Text(text), console, width and width - 12)):
                    yield Text.assemble((f"  {'' if index else name:10}", "dim"), line)


def _wrap(text: Text, console: Console, width: int | None) -> Sequence[Text]:
    """In a pipe a sentence stays on one line, for grep and for pasting."""
    return list(text.wrap(console, max(width, 20))) if width else [text]


def _lay_out_facts(facts: Facts, width: int) -> Iterator[Text]:
    line = Text()
    for name, value in facts.pairs:
        fact = Text.assemble((make_printable(name) + " ", "dim"), (make_printable(value), "bold"), "   ")
        if line and line.cell_len + fact.cell_len - 3 > width:
            yield line
            line = Text()
        line += fact
    yield line


def _lay_out_grid(grid: Grid, room: int | None) -> Iterator[Text]:
    """Laid out here because a Rich table squeezes numbers too when short of room, and only names may be cut."""
    widths = [
        min(max(map(cell_len, column)), _PIPED_NAME_WIDTH) for column in zip(grid.labels, *grid.cells, strict=True)
    ]
    names = [index for index, numeric in enumerate(grid.numeric) if not numeric]
    gaps = len(_GAP) * (len(widths) - 1)
    if room and sum(widths) + gaps - sum(max(widths[index] - _NARROWEST_NAME, 0) for index in names) > room:
        # The rows wrap however far the names are cut, so they may as well fill the second line.
        room *= 2
    while room and names and sum(widths) + gaps > room:
        widest = max(names, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_NAME:
            break
        widths[widest] -= 1
    cuts = {index: _choose_cut([row[index] for row in grid.cells], widths[index]) for index in names}
    if grid.title:
        yield Text(make_printable(grid.title), "bold")
    verdicts = grid.labels.index("verdict") if "verdict" in grid.labels else None
    for row in (grid.labels, *grid.cells):
        line = Text(style="bold underline" if row is grid.labels else "")
        for index, (cell, width, numeric) in enumerate(zip(row, widths, grid.numeric, strict=True)):
            fitted = " " * (width - cell_len(cell)) + cell if numeric else _fit_cell(cell, width, cuts[index])
            line.append(fitted + _GAP, _STYLES.get(cell, "") if index == verdicts else "")
        yield line
    if grid.footer:
        yield Text(grid.footer, "dim")


def _choose_cut(names: Sequence[str], width: int) -> float:
    """Where to cut a column's long names so that most stay distinct: the middle, if that will do."""
    return max((0.5, 1.0, 0.0), key=lambda head: len({_fit_cell(name, width, head) for name in names}))


def _fit_cell(name: str, width: int, head: float) -> str:
    """Pad or cut a name to the width. `head` is the share of what is kept that comes from its start."""
    if cell_len(name) > width:
        tail = set_cell_size(name[::-1], int((width - 1) * (1 - head))).rstrip()[::-1]
        name = f"{set_cell_size(name, width - 1 - cell_len(tail)).rstrip()}…{tail}"
    return set_cell_size(name, width)
