import importlib.util

_NEEDED = ("fastapi", "uvicorn", "flask", "gunicorn")

collect_ignore_glob = [] if all(map(importlib.util.find_spec, _NEEDED)) else ["test_*.py"]
