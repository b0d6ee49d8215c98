"""`cyclecheck render`: merge saved reports."""

import argparse
import functools

from cyclecheck._cli import console
from cyclecheck._model.findings import merge_results
from cyclecheck._render import formats, streams
from cyclecheck._report import Report


def main(arguments: argparse.Namespace) -> int:
    outputs = console.outputs(arguments.output)
    results = []
    for name in arguments.reports:
        try:
            results.append(Report.load(name)._result)
        except OSError as error:
            raise console.UsageError(f"cannot read {name}: {error.strerror}") from None
        except ValueError as error:
            raise console.UsageError(error) from None
    result = merge_results(results)
    if not outputs:
        streams.show(result, streams.OUTPUT)
    problems = formats.save_all(outputs, functools.partial(formats.save, result))
    return 0 if console.tell_of_files(outputs, problems) else 2
