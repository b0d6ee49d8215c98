"""Print the report on many cycles that differ only a little: python -m tests.probe.repeats"""

import functools
import gc
import json
import warnings

from cyclecheck import find_cycles


class Job:
    def first(self):
        pass

    def second(self):
        pass


class Other(Job):
    pass


class Slotted:
    __slots__ = ("a", "b")


def attribute(name, cls=Job):
    job = cls()
    setattr(job, name, job)


def key(name):
    table = {}
    table[name] = table


def method(name):
    job = Job()
    job.later = getattr(job, name)


def variable(first):
    try:
        raise KeyError
    except KeyError as error:
        if first:
            a = error
        else:
            b = error


def suspended(first):
    def pause(box):
        if first:
            a = box.pop()
        else:
            b = box.pop()
        yield

    job = Job()
    job.pending = pause([job])
    next(job.pending)


def closure(first):
    a = b = None

    def inner():
        return a, b

    if first:
        a = inner
    else:
        b = inner


def made_class(name):
    job = type(name, (), {})()
    job.me = job


def with_payload(items):
    job = Job()
    job.payload, job.me = [bytes(100 + n) for n in range(items)], job


def ring(names):
    jobs = [Job() for _ in names]
    for number, name in enumerate(names):
        setattr(jobs[number], name, jobs[number - 1])


PAIRS = {
    attribute: ["a", "b"],
    functools.partial(attribute, cls=Other): ["a"],
    functools.partial(attribute, cls=Slotted): ["a", "b"],
    key: ["a", "b"],
    method: ["first", "second"],
    variable: [True, False],
    suspended: [True, False],
    closure: [True, False],
    made_class: ["Early", "Late"],
    with_payload: range(20),
    ring: ["xy", "xz", "xxy"],
}


def make_them_all():
    for number in range(60):
        for function, arguments in PAIRS.items():
            for argument in arguments:
                function(argument)
        if number % 20 == 7:
            gc.collect(number // 20)


def summary(scope, ignore):
    gc.set_threshold(300)
    report = find_cycles(make_them_all, scope=scope, ignore=ignore, warmup=1)
    findings = [[f.fingerprint, f.count, sorted(f.cuts)] for f in report.findings]
    return sorted(findings), dict(report.set_aside)


if __name__ == "__main__":
    warnings.simplefilter("error")
    print(json.dumps([summary("heap", []), summary("new", ["dict['a']", "*.a", "local a*"])]))
