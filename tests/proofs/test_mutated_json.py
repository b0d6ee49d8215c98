"""Whatever a file holds, the readers raise their own errors and nothing else."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cyclecheck import Report
from cyclecheck._files import FormatError
from cyclecheck._pytest import baseline
from cyclecheck._render import dot, html, markdown
from tests.support import ROOT

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.integers()
    | st.floats()
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutate(original, data):
    if data.draw(st.booleans()):
        at = data.draw(st.integers(0, len(original)))
        return (
            original[:at]
            + data.draw(st.binary(max_size=3))
            + original[at + data.draw(st.integers(0, 50)) :]
        )
    document = json.loads(original)
    holder, key = data.draw(st.sampled_from(list(places(document))))
    if data.draw(st.booleans()):
        del holder[key]
    else:
        holder[key] = data.draw(VALUES)
    return json.dumps(document).encode()


def read_report(path):
    try:
        report = Report.load(path)
    except ValueError as error:
        assert type(error) is ValueError
        raise FormatError(error) from None
    result = report._result
    renderings = [str(report), markdown.render(result), dot.result_source(result)]
    renderings.append(html.page(result, graphviz=False))
    assert all(text.encode() for text in renderings)


@pytest.mark.parametrize(("sample", "read"), [("report", read_report), ("baseline", baseline.read)])
@pytest.mark.parametrize("version", [1, 2])
@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
@pytest.mark.slow
def test_only_our_own_errors_come_out(tmp_path, sample, read, version, data):
    path = tmp_path / "mutated.json"
    path.write_bytes(mutate((ROOT / f"tests/samples/{sample}-v{version}.json").read_bytes(), data))
    try:
        read(path)
    except FormatError as error:
        assert str(error).isprintable()
