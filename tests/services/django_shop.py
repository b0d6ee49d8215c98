"""A site in one file, which connects a receiver for each request. REPAIRED=1 disconnects it."""

import os
import sys

from django.conf import settings
from django.core.management import execute_from_command_line
from django.dispatch import Signal
from django.http import JsonResponse
from django.urls import path

REPAIRED = bool(os.environ.get("REPAIRED"))
PRICE_CHANGED = Signal()


class Basket:
    """Its receiver is a method. Django's cache of signatures would keep 512 closures alive."""

    def __init__(self, size):
        self.items = "x" * size

    def refresh(self, **_):
        return len(self.items)


def page(request, number):
    basket = Basket(30_000 + number % 2)
    PRICE_CHANGED.connect(basket.refresh, weak=False)
    if REPAIRED:
        PRICE_CHANGED.disconnect(basket.refresh)
    return JsonResponse({"size": len(basket.items)})


urlpatterns = [path("page/<int:number>", page)]

if __name__ == "__main__":
    settings.configure(DEBUG=True, ROOT_URLCONF=__name__, SECRET_KEY="none")
    execute_from_command_line(sys.argv)
