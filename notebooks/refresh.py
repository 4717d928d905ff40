"""Runs the notebooks and saves their outputs, small enough to commit: python notebooks/refresh.py [NOTEBOOK...]"""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from PIL import Image

from rubyperf_analysis.notebook.execution import execute

FOLDER = Path(__file__).resolve().parent


def shrunk(png: str) -> str:
    """A chart has few colours, so a palette makes it a third of the size."""
    small = io.BytesIO()
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(small, "PNG", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    execute(notebook, FOLDER)
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "image/png" in data:
                data["image/png"] = shrunk(data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    # Jupyter lets a notebook import from its own folder, and `execute` does not.
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (FOLDER, FOLDER.parent)))
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        refresh(path)
