import importlib.util

_NEEDED = (
    "celery",
    "distributed",
    "django",
    "fastapi",
    "flask",
    "gevent",
    "gunicorn",
    "polars",
    "uvicorn",
)

collect_ignore_glob = [] if all(map(importlib.util.find_spec, _NEEDED)) else ["test_*.py"]
