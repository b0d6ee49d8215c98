"""A report shows a string only if the program's own code contains it."""

import textwrap

import pytest

from tests.support import python

#: Each keeps `payload` under the name `NAME`, which is made at run time or written in the code.
HOLDERS = {
    "key": "KEPT = {NAME: payload}",
    "interned key": "import sys; KEPT = {sys.intern(NAME): payload}",
    "attribute": "KEPT = Box(); setattr(KEPT, NAME, payload)",
    "class attribute": "KEPT = type('Made', (), {NAME: payload})",
    "slot": "KEPT = type('Made', (), {'__slots__': [NAME]})(); setattr(KEPT, NAME, payload)",
    "global": "globals()[NAME] = payload",
    "thread-local": "import threading; KEPT = threading.local(); setattr(KEPT, NAME, payload)",
    "context variable": "from contextvars import *; KEPT = ContextVar(NAME); KEPT.set(payload)",
    "logger": "import logging; logging.getLogger(NAME).kept = payload",
    "thread": """
        import threading
        ready, end = threading.Event(), threading.Event()
        def work(box):
            mine = box.pop(); ready.set(); end.wait()
        threading.Thread(target=work, args=([payload],), name=NAME, daemon=True).start()
        ready.wait()
    """,
}
PROGRAM = """
import os, weakref, cyclecheck
class Box: pass
NAME = {name}
payload = Box(); payload.rows = [bytes(1_000_000) for _ in range(20)]
reference = weakref.ref(payload)
{holder}
del payload
for number, report in enumerate([cyclecheck.why_alive(reference), cyclecheck.largest_holders()]):
    for suffix in ("txt", "md", "json", "dot"):
        report.save(f"report{{number}}.{{suffix}}")
"""


def reports(folder, holder, name):
    source = PROGRAM.format(name=name, holder=textwrap.dedent(HOLDERS[holder]))
    (folder / "app.py").write_text(source)
    done = python("app.py", cwd=folder, env={"TOKEN": "tok_5f2e9a71"})
    assert done.returncode == 0, done.stderr
    return [path.read_text() for path in sorted(folder.glob("report*"))]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_name_made_at_run_time_is_in_no_report(tmp_path, holder):
    texts = reports(tmp_path, holder, "os.environ['TOKEN']")
    assert len(texts) == 8 and all("20.0 MB" in text for text in texts[2::4])
    assert not any("5f2e9a71" in text for text in texts)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_name_that_is_written_in_the_code_is_shown(tmp_path, holder):
    assert "uploads" in reports(tmp_path, holder, "'uploads'")[3]


def test_a_cycle_through_such_names(tmp_path):
    (tmp_path / "app.py").write_text(
        textwrap.dedent("""
            import os, cyclecheck
            class Box: pass
            def run():
                box, table = Box(), {}
                setattr(box, os.environ["TOKEN"], box)
                table[os.environ["TOKEN"]] = table
            report = cyclecheck.find_cycles(run)
            report.save("report.json")
            print(sorted(finding.fingerprint for finding in report.findings))
        """)
    )
    fingerprints = set()
    for token in ("tok_5f2e9a71", "tok_5f2e0000"):
        fingerprints.add(python("app.py", cwd=tmp_path, env={"TOKEN": token}).stdout)
        text = (tmp_path / "report.json").read_text()
        assert "Box.<str>" in text and "5f2e" not in text
    assert len(fingerprints) == 1


def test_a_key_from_a_file_is_shown_if_a_library_names_it(tmp_path):
    (tmp_path / "library.py").write_text("def add(state): state['events'].append(bytes(9_000_000))")
    (tmp_path / "state.json").write_text('{"events": [], "tok_5f2e9a71": []}')
    (tmp_path / "app.py").write_text(
        textwrap.dedent("""
            import json, pathlib, cyclecheck, library
            STATE = json.loads(pathlib.Path("state.json").read_text())
            library.add(STATE); list(STATE.values())[1].append(bytes(8_000_000))
            print(cyclecheck.largest_holders())
        """)
    )
    text = python("app.py", cwd=tmp_path).stdout
    assert "STATE['events']" in text and "5f2e" not in text
