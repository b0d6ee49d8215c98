"""The holders that do not count as leaks."""

from cyclecheck._model.rules import MOCK_REFERENCES, Rule, Rules
from cyclecheck._model.shapes import Route, within

# Log records, warnings and clean-ups are kept until the test ends, and coverage until the run does.
_RUNNER_RECORDS = Rule(
    "the test runner's records",
    lambda source, name, _: (
        within(source.module, "_pytest.logging", "_pytest.recwarn", "coverage")
        or name.key == "._showwarnmsg_impl"
        or (name.key in ("._cleanups", "._outcome") and "unittest.case.TestCase" in source.bases)
    ),
)


def leak_rules(rules: Rules, route: Route | None = None) -> list[Rule]:
    """Return the user's ignores, followed by the noise unless the check is strict.

    With a `route`, leave out the noise of a framework that says that this route counts.
    """
    if rules.strict:
        return rules.ignored
    frameworks = [
        f for f in rules.program.frameworks() if route is None or not f.is_no_noise(route)
    ]
    theirs = [Rule(*noise) for framework in frameworks for noise in framework.noise]
    return [*rules.ignored, MOCK_REFERENCES, _RUNNER_RECORDS, *theirs]
