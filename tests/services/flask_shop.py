"""A list that keeps every visit. REPAIRED=1 keeps the last few."""

import os

from flask import Flask, request

REPAIRED = bool(os.environ.get("REPAIRED"))
VISITS = []

app = Flask(__name__)


@app.get("/page/<int:number>")
def page(number):
    VISITS.append({"path": request.path, "body": bytes(30_000)})
    if REPAIRED:
        del VISITS[:-20]
    return {"worker": os.getpid()}
