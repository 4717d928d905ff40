"""Charts as a page shows them, and as Jupyter shows a flame graph."""

import json
from dataclasses import replace
from importlib import resources
from typing import Any

import plotly.graph_objects as go
import polars as pl
from markupsafe import Markup
from plotly.utils import PlotlyJSONEncoder

from rubyperf_analysis.charts import interactive, palette
from rubyperf_analysis.charts.drawing import Drawing, Tree
from rubyperf_analysis.common.printable import printable
from rubyperf_analysis.outputs import html

_IFRAME = Markup(
    '<iframe title="{}" sandbox="allow-scripts" srcdoc="{}" width="100%" height="760" frameborder="0"></iframe>'
)


def script(name: str) -> str:
    """A browser turns CR LF into LF before it checks a script's hash, as reading in text mode does."""
    return resources.files(html).joinpath(name).read_text(encoding="utf-8")


def for_page(drawing: Drawing) -> dict[str, Any]:
    """What `report.js` or `flame.js` draws from, with the note that is true of that."""
    if drawing.tree:
        tree = drawing.tree()
        left_out = f"Frames under {tree.narrowest:.2%} are left out." if tree.narrowest else ""
        return {"note": replace(drawing, left_out=left_out).note, "data": _packed(tree)}
    data = interactive.figure(drawing, bare=True).to_plotly_json()
    if drawing.finer:
        data["finer"] = go.Figure(interactive.traces(drawing, drawing.finer())).to_plotly_json()["data"]
    return {"note": drawing.note, "data": json.loads(json.dumps(data, cls=PlotlyJSONEncoder))}


def _packed(tree: Tree) -> dict[str, Any]:
    """Each text stands once, and the frames point to it."""
    table, packed = tree.table, {}
    for name in ("label", "colour", "figures"):
        texts = table[name].unique(maintain_order=True)
        packed[name] = table[name].cast(pl.Enum(texts)).to_physical().to_list()
        packed[f"{name}_texts"] = list(map(printable, texts))
    return packed | {
        "inks": list(map(palette.ink_on, packed["colour_texts"])),
        "level": table["level"].to_list(),
        "width": (table["share"] * 1e7).round().cast(pl.Int64).to_list(),
        "flags": (table["is_app"].cast(pl.Int8) + 2 * table["is_folded"].cast(pl.Int8)).to_list(),
        "is_whole": not tree.narrowest,
    }


class _Explorable(go.Figure):  # type: ignore[misc]
    """Jupyter shows it as the report does, since a plotly figure has no place for a search box."""

    _drawing: Drawing

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display({"text/html": self._repr_html_(), "text/plain": self._drawing.title}, raw=True)  # type: ignore[no-untyped-call]

    def _repr_html_(self) -> str:
        page = html.template("flame.html").render(
            drawing=self._drawing, for_page=for_page, script=Markup(script("flame.js"))
        )
        return str(_IFRAME.format(printable(self._drawing.title), page))


def explorable(drawing: Drawing) -> go.Figure:
    made = _Explorable(interactive.figure(drawing))
    made._drawing = drawing
    return made


def make_figure(drawing: Drawing, *, interactive: bool) -> Any:
    """The figure that `plot` returns."""
    from rubyperf_analysis.charts import interactive as plotted
    from rubyperf_analysis.charts import static

    if not interactive:
        return static.figure(drawing)
    return explorable(drawing) if drawing.tree else plotted.figure(drawing)
