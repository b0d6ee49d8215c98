"""Random cycles beside threads that do all that a checker could get in the way of.

python -m tests.proofs.stress SEED (plain | heap | new) prints what the program computed, and what
the check found. With one seed the first is always the same.
"""

import collections
import contextlib
import functools
import gc
import io
import json
import os
import random
import signal
import sys
import threading
import time
import warnings
import weakref

import cyclecheck

ROUNDS = 30
FINALIZED = collections.deque()


class Ring:
    pass


class Mortal(Ring):
    # Not in Python, where a signal's exception could cut it short.
    __del__ = staticmethod(functools.partial(FINALIZED.append, None))


class Cached:
    pass


class Timeout(Exception):
    pass


def make_cycles(seed):
    rng, mortals = random.Random(seed), 0
    for _ in range(100 * ROUNDS):
        cls = rng.choice([Ring, Mortal])
        ring = [cls() for _ in range(rng.randrange(1, 6))]
        for place, node in enumerate(ring):
            setattr(node, rng.choice("abc"), rng.choice([ring[place - 1], [ring[place - 1]]]))
        mortals += len(ring) * (cls is Mortal)
    return mortals


def use_a_weak_cache(seed):
    rng, cache, intact = random.Random(seed), weakref.WeakValueDictionary(), True
    for _ in range(100 * ROUNDS):
        if (entry := cache.get(key := rng.randrange(500))) is None:
            entry = cache[key] = Cached()
            entry.key, entry.me = key, entry
        intact = intact and entry.key == key
        if rng.random() < 0.1:
            entry.me = None
    return intact


def redirect_stderr(seed):
    texts = set()
    for _ in range(ROUNDS):
        with contextlib.redirect_stderr(io.StringIO()) as stream:
            print("hello", file=sys.stderr)
            time.sleep(0.001)
        texts.add(stream.getvalue())
    return sorted(texts)


def fork(seed):
    statuses = []
    for number in range(3):
        time.sleep(0.01)
        if not (child := os.fork()):
            kept = [[] for _ in range(5000)]
            gc.collect()
            os._exit(number)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return statuses


def collect(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        gc.collect(rng.choice([0, 0, 1, 2]))
        time.sleep(0.001)
    return "collected"


def take_signals():
    """One exception is under way at a time, so one that a check loses hangs the program.

    Python itself drops what a handler raises in a callback. That one is sent again.
    """
    wanted, sent = [], []

    def alarm(*_):
        if wanted:
            sent[:0], wanted[:] = wanted, ()  # no call, at which the next signal could come in
            raise Timeout

    signal.signal(signal.SIGALRM, alarm)
    sys.unraisablehook = wanted.append
    signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
    for _ in range(ROUNDS):
        try:
            wanted.append(None)
            while True:
                (items := []).append(items)
        except Timeout:
            pass
    signal.setitimer(signal.ITIMER_REAL, 0)
    return all(dropped is None or dropped.exc_type is Timeout for dropped in sent)


def program(seed, results):
    def run(number, function):
        results[f"{function.__name__} {number}"] = function(seed + number)

    jobs = [make_cycles, make_cycles, use_a_weak_cache, redirect_stderr, fork, collect]
    threads = [threading.Thread(target=run, args=job) for job in enumerate(jobs)]
    for thread in threads:
        thread.start()
    results["signals"] = take_signals()
    for thread in threads:
        thread.join()
    gc.collect()
    results["finalized"] = len(FINALIZED)


def main(seed, scope):
    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
    sys.setswitchinterval(1e-4)
    results, rings = {}, None
    if scope == "plain":
        program(seed, results)
    else:
        report = cyclecheck.find_cycles(lambda: program(seed, results), scope=scope)
        rings = sum(f.count for f in report.findings if f.cuts[0].startswith(("Ring", "Mortal")))
    results["stderr"] = sys.stderr is sys.__stderr__
    results["collector"] = [gc.isenabled(), gc.get_debug(), gc.callbacks, gc.garbage]
    print(json.dumps([results, rings]))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
