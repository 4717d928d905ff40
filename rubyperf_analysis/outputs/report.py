"""One HTML file that needs no network, and is allowed none."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from rubyperf_analysis import __version__
from rubyperf_analysis.charts import interactive
from rubyperf_analysis.charts.drawing import Drawing
from rubyperf_analysis.outputs import html, report_page
from rubyperf_analysis.outputs.report_page import Section

__all__ = ["Section", "report"]


def report(title: str, sections: Sequence[Section], *, show_private: bool = False) -> str:
    """Return the whole page. It holds no client address, query string or quoted line, unless `show_private`."""
    own_script = resources.files(html).joinpath("report.js").read_text(encoding="utf-8")
    # A browser turns CR LF into LF before it checks a script's hash.
    scripts = [script.replace("\r\n", "\n") for script in (get_plotlyjs(), own_script)]
    return html.template("report.html").render(
        title=title,
        version=__version__,
        show_private=show_private,
        sections=[
            (
                section.title,
                report_page.opening(section, show_private=show_private),
                report_page.parts(section, show_private=show_private),
            )
            for section in sections
        ],
        figure_of=_figure,
        scripts=list(map(Markup, scripts)),
        script_hashes=list(map(_hash, scripts)),
    )


def _figure(drawing: Drawing) -> Any:
    return json.loads(interactive.figure(drawing).to_json())


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
