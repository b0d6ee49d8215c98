import importlib.util

# The `browser` tox environment has what these need, and fails if it finds no test here.
collect_ignore_glob = [] if importlib.util.find_spec("playwright") else ["test_*.py"]
