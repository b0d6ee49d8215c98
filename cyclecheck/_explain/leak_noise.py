"""The holders that do not count as leaks."""

from cyclecheck._explain.rules import MOCK_REFERENCES, Rule, Rules
from cyclecheck._model.shapes import within

# Log records, warnings and clean-ups are kept until the test ends, and coverage until the run does.
_RUNNER_RECORDS = Rule(
    "the test runner's records",
    lambda source, name, _: (
        within(source.module, "_pytest.logging", "_pytest.recwarn", "coverage")
        or name.key == "._showwarnmsg_impl"
        or (name.key in ("._cleanups", "._outcome") and "unittest.case.TestCase" in source.bases)
    ),
)

# What jit captured stays until jax.clear_caches(), which would recompile the user's functions.
_JAX_CACHES = Rule(
    "JAX's caches", lambda source, *_: source.role == "module" and within(source.module, "jax")
)


def leak_rules(rules: Rules) -> list[Rule]:
    """Return the user's ignores, followed by the noise unless the check is strict."""
    noise = [MOCK_REFERENCES, _RUNNER_RECORDS, _JAX_CACHES]
    return rules.ignored + ([] if rules.strict else noise)
