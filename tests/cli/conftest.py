import subprocess
import sys

import pytest


@pytest.fixture
def spawn(tmp_path):
    """Start a Python that ends with the test. Its three streams are pipes."""
    started = []

    def start(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-u", *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
