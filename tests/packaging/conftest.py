import os

# These build and install the package several times. The `packaging` tox environment runs them.
collect_ignore_glob = [] if os.environ.get("CYCLECHECK_PACKAGING") else ["test_*.py"]
