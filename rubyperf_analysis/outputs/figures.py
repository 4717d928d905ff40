"""Charts as a page shows them, and as `plot` returns them to Python and Jupyter."""

import base64
import json
from dataclasses import replace
from importlib import resources
from typing import Any

import plotly.graph_objects as go
import polars as pl
from markupsafe import Markup
from plotly.utils import PlotlyJSONEncoder

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import Drawing, Tree
from rubyperf_analysis.charts.interactive import plotly_figure, plotly_traces
from rubyperf_analysis.common.printable import printable
from rubyperf_analysis.outputs import html

_FLAME_OR_PICTURE = Markup(
    '<iframe title="{title}" sandbox="allow-scripts" srcdoc="{page}" width="100%" height="760" frameborder="0">'
    '</iframe><img class="rubyperf-picture" alt="{title}" src="data:image/png;base64,{picture}">'
    "<style>iframe + img.rubyperf-picture {{ display: none; }}</style>"
)
"""A viewer that distrusts the notebook strips the frame and the style, and that uncovers the picture."""


def script(name: str) -> str:
    """A browser turns CR LF into LF before it checks a script's hash, as reading in text mode does."""
    return resources.files(html).joinpath(name).read_text(encoding="utf-8")


def for_page(drawing: Drawing) -> dict[str, Any]:
    """What `report.js` or `flame.js` draws from, with the note that is true of that."""
    if drawing.tree:
        tree = drawing.tree()
        left_out = f"Frames under {tree.narrowest:.2%} are left out." if tree.narrowest else ""
        return {"note": replace(drawing, left_out=left_out).note, "data": _pack_tree(tree)}
    data = plotly_figure(drawing, bare=True).to_plotly_json()
    if drawing.finer:
        data["finer"] = go.Figure(plotly_traces(drawing, drawing.finer())).to_plotly_json()["data"]
    return {"note": drawing.note, "data": json.loads(json.dumps(data, cls=PlotlyJSONEncoder))}


def _pack_tree(tree: Tree) -> dict[str, Any]:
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


class _InteractiveFigure(go.Figure):  # type: ignore[misc]
    """Jupyter gets a picture with it, for where no script runs: GitHub, an export, a notebook not yet trusted."""

    _drawing: Drawing

    def _repr_mimebundle_(self, *_: object, **__: object) -> dict[str, Any]:
        from rubyperf_analysis.charts import static

        picture = base64.b64encode(static.as_png(static.matplotlib_figure(self._drawing))).decode()
        title = printable(self._drawing.title)
        bundle = {"image/png": picture, "text/plain": title}
        if not self._drawing.tree:
            # A capture's names must not be one click from plotly's own site.
            config = {"showSendToCloud": False, "displaylogo": False}
            return bundle | {"application/vnd.plotly.v1+json": json.loads(self.to_json()) | {"config": config}}
        # A plotly figure has no place for a search box, so a flame graph is shown as the report shows it.
        page = html.template("flame.html").render(
            drawing=self._drawing, for_page=for_page, script=Markup(script("flame.js"))
        )
        return bundle | {"text/html": str(_FLAME_OR_PICTURE.format(title=title, page=page, picture=picture))}

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]


def make_figure(drawing: Drawing, *, interactive: bool) -> Any:
    """The figure that `plot` returns."""
    if not interactive:
        from rubyperf_analysis.charts import static  # A report needs no matplotlib, which is slow to import.

        return static.matplotlib_figure(drawing)
    made = _InteractiveFigure(plotly_figure(drawing))
    made._drawing = drawing
    return made
