"""A real Jupyter kernel."""

import nbformat
from nbclient import NotebookClient

CELLS = [
    "import cyclecheck, weakref\nclass Model: pass",
    "def make():\n    model = Model()\n    model.me = model\ncyclecheck.find_cycles(make)",
    "model = Model()\nwatcher = weakref.ref(model)\nmodel",
    "del model\nprint(cyclecheck.why_alive(watcher))",
    "def fail(model): raise ValueError\nmodel = Model()\nwatcher = weakref.ref(model)\nfail(model)",
    "del model\nprint(cyclecheck.why_alive(watcher))",
]


def test_a_report_shows_itself_and_the_shells_holders_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    shown, _, cached, _, raised = (cell.outputs[0] for cell in notebook.cells[1:])
    assert "&lt;- cut here" in shown.data["text/html"]
    assert 'src="data:image/svg+xml' in shown.data["text/html"]
    assert "<- cut here" in shown.data["text/plain"]
    assert "__main__.Out[" in cached.text
    assert "IPython's output cache" in cached.text
    assert "Path:  sys.last_" in raised.text
