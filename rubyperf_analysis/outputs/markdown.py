"""Renders blocks as GitHub's Markdown, in which text from a capture stays text."""

import re
from collections.abc import Sequence

from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.outputs.blocks import Block, Facts, Grid, Heading, Paragraph, list_parts

# Beyond markup itself: bare links, mentions, issue numbers and the dollars of maths.
_ACTIVE = Regex(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_CODE_SPAN = Regex(r"`([^`]+)`")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _escape(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", make_printable(text).translate(_ENTITIES))


def _format_prose(text: str) -> str:
    """Keep the commands between backticks as code, unless they hold what a lax renderer might take for HTML."""
    pieces = _CODE_SPAN.split(make_printable(text))
    return "".join(
        f"`{piece}`" if index % 2 and not re.search(r"<\S", piece) else _escape(piece)
        for index, piece in enumerate(pieces)
    )


def as_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_format_block, blocks)) + "\n"


def _format_block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escape(block.text)}" + (f"\n\n{_escape(block.detail)}" if block.detail else "")
        case Paragraph(tone="plain" | "quiet"):
            return _format_prose(block.text)
        case Paragraph(tone="warning"):
            return f"> {_escape(block.text)}"
        case Paragraph():
            return f"**{_escape(block.text)}**"
        case Facts():
            return " · ".join(f"{_escape(name)} **{_escape(value)}**" for name, value in block.pairs)
        case Grid():
            ruler = ["--:" if numeric else ":--" for numeric in block.numeric]
            rows = [block.labels, ruler, *([_escape(cell) for cell in row] for row in block.cells)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            return "\n\n".join(filter(None, [block.title and f"**{_escape(block.title)}**", table, block.footer]))
        case Finding():
            parts = (f"- {name}: {_format_prose(text)}" for name, text in list_parts(block))
            return "\n".join(
                [f"**{_escape(block.title)}** ({_escape(block.id)}, {_escape(block.confidence)})", "", *parts]
            )
