"""Read what an executed notebook shows."""

import json
import re
import subprocess
import sys

import nbformat
from nbconvert import HTMLExporter

from support.harness import ROOT
from support.pages import Page


def papermill(notebook, *arguments, cwd, out="out.ipynb"):
    call = [sys.executable, "-m", "papermill", ROOT / "notebooks" / notebook, out, *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, cwd=cwd, timeout=600)


def shown(notebook, cwd, **parameters):
    """What a reader of the exported outputs sees."""
    done = papermill(notebook, "-y", json.dumps(parameters), cwd=cwd)
    assert done.returncode == 0, done.stderr
    assert "unknown parameter" not in done.stderr
    executed = nbformat.read(cwd / "out.ipynb", 4)
    assert "widgets" not in executed.metadata  # with it, an export would ask a CDN for the widgets' scripts
    exporter = HTMLExporter(template_name="basic", exclude_input=True, exclude_markdown=True)
    page = Page(re.sub("(?s)<style.*?</style>", "", exporter.from_notebook_node(executed)[0]))
    assert "script" not in page.tags
    return " ".join(page.text.split())


def lacking(text, *phrases):
    return [phrase for phrase in phrases if phrase not in text]
