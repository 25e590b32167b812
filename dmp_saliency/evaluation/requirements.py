"""The conditions of --require, such as 'target_whole>=90%'."""

import operator
import re
from collections.abc import Mapping
from typing import NamedTuple

from dmp_saliency.errors import InputError, describe_unknown_name
from dmp_saliency.evaluation.metrics import METRICS

OPERATORS = {
    ">=": (operator.ge, "under"),
    "<=": (operator.le, "over"),
    ">": (operator.gt, "at or under"),
    "<": (operator.lt, "at or over"),
    "==": (operator.eq, "not"),
    "=": (operator.eq, "not"),
}
"""Each operator's function, and the words for a value that fails it."""
EXPRESSION_PATTERN = re.compile(
    rf"\s*(\w+)\s*({'|'.join(OPERATORS)})\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"
)


class Requirement(NamedTuple):
    """A condition on one metric."""

    key: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, expression: str) -> "Requirement":
        """Parse a key, an operator and a number or percentage. Raises InputError otherwise."""
        context = f"--require '{expression}'"
        if not (match := EXPRESSION_PATTERN.fullmatch(expression)):
            raise InputError(
                f"{context}: expected a quoted condition such as 'target_whole>=0.9', with one of "
                f"{' '.join(OPERATORS)}"
            )
        key, comparison, number, percent_sign = match.groups()
        if key not in METRICS:
            raise InputError(f"{context}: {describe_unknown_name('metric', key, METRICS)}")
        limit = float(number) / (100 if percent_sign else 1)
        # Such a limit would make the condition always true or always false.
        if METRICS[key].is_fraction and limit > 1:
            raise InputError(f"{context}: {key} is a fraction, so give 0 to 1, or 0% to 100%")
        return cls(key, comparison, limit)

    def describe_failure(self, metrics: Mapping[str, float]) -> str | None:
        """Return why `metrics` fail the condition, or None. A missing metric fails."""
        if self.key not in metrics:
            return (
                f"--require '{self.key}{self.comparison}{self.limit:g}': metric '{self.key}' was "
                f"not computed for this input. Available metrics: {', '.join(metrics)}"
            )
        value, (compare, failure_text) = metrics[self.key], OPERATORS[self.comparison]
        if compare(value, self.limit):
            return None
        return f"{self.key} {value:.4g} is {failure_text} {self.limit:g}"
