"""Charts as `plot` returns them to Python and Jupyter."""

import base64
import json
from typing import Any

import plotly.graph_objects as go
from markupsafe import Markup

from rubyperf_analysis.charts.drawing import Drawing
from rubyperf_analysis.charts.interactive import describe_figure
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.outputs import html

_FLAME_OR_PICTURE = Markup(
    '<iframe title="{title}" sandbox="allow-scripts" srcdoc="{page}" width="100%" height="760" frameborder="0">'
    '</iframe><img class="rubyperf-picture" alt="{title}" src="data:image/png;base64,{picture}">'
    "<style>iframe + img.rubyperf-picture {{ display: none; }}</style>"
)
"""A viewer that distrusts the notebook strips the frame and the style, and that uncovers the picture."""


class _InteractiveFigure(go.Figure):  # type: ignore[misc]
    """Jupyter gets a picture with it, for where no script runs: GitHub, an export, a notebook not yet trusted."""

    _drawing: Drawing

    def _repr_mimebundle_(self, *_: object, **__: object) -> dict[str, Any]:
        from rubyperf_analysis.charts import static

        picture = base64.b64encode(static.as_png(static.draw_figure(self._drawing))).decode()
        title = make_printable(self._drawing.title)
        bundle = {"image/png": picture, "text/plain": title}
        if not self._drawing.tree:
            # A capture's names must not be one click from plotly's own site.
            config = {"showSendToCloud": False, "displaylogo": False}
            return bundle | {"application/vnd.plotly.v1+json": json.loads(self.to_json()) | {"config": config}}
        # A plotly figure has no place for a search box, so a flame graph is shown as the report shows it.
        page = html.render("flame.html", drawing=self._drawing, script=html.read_script("flame.js"))
        return bundle | {"text/html": str(_FLAME_OR_PICTURE.format(title=title, page=page, picture=picture))}

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]


def make_figure(drawing: Drawing, *, interactive: bool) -> Any:
    """The figure that `plot` returns."""
    if not interactive:
        from rubyperf_analysis.charts import static  # matplotlib is slow to import.

        return static.draw_figure(drawing)
    described = describe_figure(drawing)
    made = _InteractiveFigure(described["data"], described["layout"] | {"template": "none"})
    made._drawing = drawing
    return made
