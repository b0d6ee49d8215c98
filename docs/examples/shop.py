"""A service in miniature: cyclecheck watch shop.py"""

import asyncio
import functools

PAGES = {}
TASKS = set()


@functools.lru_cache(maxsize=20)
def thumbnail(number):
    return bytes(100_000)


async def await_reload():
    await asyncio.Event().wait()


async def handle(number):
    thumbnail(number)
    PAGES[f"/page/{number}"] = "<p>" * 10_000 + str(number)
    TASKS.add(asyncio.create_task(await_reload()))


async def main():
    for number in range(600):
        await handle(number)
        await asyncio.sleep(0.01)


if __name__ == "__main__":
    asyncio.run(main())
