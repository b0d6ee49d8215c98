"""Three leaks beside a large constant and a bounded cache. REPAIRED=1 repairs them."""

import asyncio
import functools
import os

from fastapi import FastAPI

REPAIRED = bool(os.environ.get("REPAIRED"))
CATALOGUE = [os.urandom(1000) for _ in range(20_000)]
PAGES = {}
TASKS = set()

app = FastAPI()


class Bus:
    def __init__(self):
        self.listeners = []


class Cart:
    def __init__(self):
        self.items = bytearray(10_000)

    def on_price(self, price):
        self.price = price


BUS = Bus()


@functools.lru_cache(maxsize=32)
def thumbnail(number):
    return bytes(100_000)


async def await_reload(reloaded):
    await reloaded.wait()


@app.get("/page/{number}")
async def page(number: int):
    PAGES[f"/page/{number}"] = "x" * (20_000 + number % 2)
    cart = Cart()
    BUS.listeners.append(cart.on_price)
    task = asyncio.create_task(await_reload(asyncio.Event()))
    TASKS.add(task)
    task.add_done_callback(TASKS.discard)
    if REPAIRED:
        if len(PAGES) > 32:
            del PAGES[next(iter(PAGES))]
        BUS.listeners.remove(cart.on_price)
        task.cancel()
    return {"size": len(thumbnail(number))}
