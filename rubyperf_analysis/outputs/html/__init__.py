"""Renders blocks and charts as HTML, for Jupyter and for the report. The templates beside this escape every value."""

import base64
import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import orjson
import polars as pl
from markupsafe import Markup

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import Drawing, Tree
from rubyperf_analysis.charts.interactive import describe_figure, describe_traces
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.outputs.blocks import Block, list_parts


@functools.cache
def _make_environment() -> jinja2.Environment:
    loader, undefined = jinja2.PackageLoader(__name__, ""), jinja2.StrictUndefined
    made = jinja2.Environment(loader=loader, autoescape=True, undefined=undefined, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {
        "printable": make_printable,
        "parts": list_parts,
        "code_spans": lambda text: re.split(r"`([^`]+)`", make_printable(text)),
        "class_name": lambda block: type(block).__name__,
        "for_scripts": _prepare_for_scripts,
    }
    return made


def render(template: str, **values: object) -> str:
    return _make_environment().get_template(template).render(values)


def as_html(blocks: Sequence[Block]) -> str:
    """A fragment that carries its own style, and reads well where that is stripped, as on GitHub."""
    return render("fragment.html", blocks=blocks)


def read_script(name: str) -> Markup:
    """A browser turns CR LF into LF before it checks a script's hash, as reading in text mode does."""
    return Markup(resources.files(__name__).joinpath(name).read_text(encoding="utf-8"))


def _prepare_for_scripts(drawing: Drawing) -> dict[str, Any]:
    """The `data` that `report.js` or `flame.js` draws from, and the `note` that is true of that."""
    if drawing.tree:
        tree = drawing.tree()
        left_out = f"Frames under {tree.narrowest:.2%} are left out." if tree.narrowest else ""
        return {"note": replace(drawing, left_out=left_out).note, "data": _pack_tree(tree)}
    data = describe_figure(drawing, bare=True)
    if drawing.finer:
        data["finer"] = describe_traces(drawing, drawing.finer())
    # orjson writes times as plotly reads them, and NaN as null.
    return {"note": drawing.note, "data": orjson.loads(orjson.dumps(data, default=_pack_numbers))}


def _pack_numbers(value: Any) -> object:
    """Plotly reads an array of floats as base64, which takes about half the room of their digits."""
    if isinstance(value, np.ndarray):
        return {"dtype": "f8", "bdata": base64.b64encode(value.astype("<f8").tobytes()).decode()}
    return value.item()


def _pack_tree(tree: Tree) -> dict[str, Any]:
    """Each text stands once, and the frames point to it."""
    table, packed = tree.table, {}
    for name in ("label", "colour", "figures"):
        texts = table[name].unique(maintain_order=True)
        packed[name] = table[name].cast(pl.Enum(texts)).to_physical().to_list()
        packed[f"{name}_texts"] = list(map(make_printable, texts))
    return packed | {
        "inks": list(map(palette.choose_ink, packed["colour_texts"])),
        "level": table["level"].to_list(),
        "width": (table["share"] * 1e7).round().cast(pl.Int64).to_list(),
        "flags": (table["is_app"].cast(pl.Int8) + 2 * table["is_folded"].cast(pl.Int8)).to_list(),
        "is_whole": not tree.narrowest,
    }
