"""Verdicts on the papers' claims. A claim is a set of inequalities, each tested over the splits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from qos_keras.evaluation.significance import (
    ALPHA,
    SCOPE_NOTE,
    apply_holm_correction,
    compute_paired_p_value,
    compute_spread_p_value,
)

from .sections import Verdict

HOLDS, FAILS, UNDECIDED, SHOWN = "holds", "does not hold", "undecided on this data", "shown, not judged"
VERDICT_RULE = (
    "Each claim is a set of inequalities, tested over the splits: means by a paired t-test and spreads by one on the "
    "absolute deviations from the medians, with Holm's correction within the claim. A claim holds if all are "
    f"significant (p < {ALPHA}) in its direction, does not hold if any is significant against it, and is otherwise "
    f"undecided, as it always is with one run, and for a spread with fewer than four. {SCOPE_NOTE} "
    "In the evidence, an inequality is what the paper claims, and the percentage after it is the measured effect."
)
_NO_RESULTS = "The results lack the models or densities that the claim compares."
_MAX_LISTED = {"open": 12, "untested": 4, "no data": 1}  # every significant failure is listed
_FAILURE_TITLES = {
    "against": "Significantly against the claim",
    "open": "Not significant",
    "untested": "Too few runs to test",
    "no data": "No results",
}


class Inequality(NamedTuple):
    """The claim that `left` is smaller than `right`, with the two-sided p-value of their difference."""

    text: str
    left: float
    right: float
    p_value: float
    effect: float  # the relative difference of the two or, if one is a threshold, the other


def compare_means(text: str, smaller: pd.Series, larger: pd.Series) -> Inequality:
    """Test that `smaller` has the lower mean, on the runs that both series have."""
    left, right = pd.concat([smaller, larger], axis=1).dropna().mean().to_numpy()
    return Inequality(text, left, right, compute_paired_p_value(smaller, larger), _compute_effect(left, right))


def compare_spreads(text: str, smaller: pd.Series, larger: pd.Series) -> Inequality:
    """Test that `smaller` has the lower mean absolute deviation from its median, on the common runs."""
    paired = pd.concat([smaller, larger], axis=1).dropna()
    left, right = (paired - paired.median()).abs().mean()
    return Inequality(text, left, right, compute_spread_p_value(smaller, larger), _compute_effect(left, right))


def _compute_effect(left: float, right: float) -> float:
    return (left - right) / abs(right) if right else np.nan


def check_all_below(text: str, values: pd.DataFrame, limit: float) -> Inequality:
    """Test that no column's mean reaches `limit`. `values` has a row per run and, say, a column per epoch.

    The maximum of many means is biased upwards. So a run counts against the claim only at the column with the highest
    mean over the earlier runs.
    """
    if values.dropna().empty:
        return Inequality(text, np.nan, limit, np.nan, np.nan)
    table = values.dropna().to_numpy()
    highest = table[:, table.mean(axis=0).argmax()]
    held_out = highest
    if highest.mean() > limit:
        held_out = table[np.arange(1, len(table)), table.cumsum(axis=0)[:-1].argmax(axis=1)]
    is_consistent = len(held_out) and (held_out.mean() > limit) == (highest.mean() > limit)
    p_value = (
        compute_paired_p_value(pd.Series(held_out), pd.Series(limit, range(len(held_out)))) if is_consistent else 1.0
    )
    return Inequality(text, highest.mean(), limit, p_value, highest.mean())


def check_any_above(text: str, values: pd.DataFrame, limit: float) -> Inequality:
    """Test that some column's mean exceeds `limit`."""
    opposite = check_all_below(text, values, limit)
    return opposite._replace(left=limit, right=opposite.left)


def judge_claim(claim: str, comparisons: Mapping[str, Sequence[Inequality]]) -> Verdict:
    """Combine the inequalities of `claim` into a verdict, by `VERDICT_RULE`.

    Args:
        claim: The paper's statement.
        comparisons: The inequalities, in groups. Each key says what the `effect` of its inequalities measures.
    """
    rows = [(subject, *inequality) for subject, group in comparisons.items() for inequality in group]
    if not rows:
        return Verdict(claim=claim, outcome=UNDECIDED, summary=_NO_RESULTS, tests=[])
    tests = pd.DataFrame(rows, columns=["subject", "inequality", *Inequality._fields[1:]])
    p_values, gaps = apply_holm_correction(tests.p_value.tolist()), (tests.right - tests.left).to_numpy()
    is_significant = p_values < ALPHA
    results = np.select(
        [is_significant & (gaps > 0), is_significant, np.isnan(gaps)], ["for", "against", "no data"], "open"
    )
    tests = tests.assign(p_value=p_values, result=results)
    outcome = FAILS if "against" in results else HOLDS if set(results) == {"for"} else UNDECIDED
    summary = "\n".join(_describe_evidence(tests)) or _NO_RESULTS
    return Verdict(claim=claim, outcome=outcome, summary=summary, tests=tests.to_dict("records"))  # type: ignore[arg-type]


def _describe_evidence(tests: pd.DataFrame) -> Iterator[str]:
    """Yield a line for each subject with its effect sizes, then one for each way in which comparisons failed."""
    if (tests.result == "no data").all():
        return
    for subject, group in tests[tests.result != "no data"].groupby("subject", sort=False):
        extremes = group.effect.agg(["min", "max"]).dropna()
        effects = " to ".join(dict.fromkeys(map("{:+.1%}".format, extremes))) or "undefined"
        yield f"{subject}: {effects}. Significant as claimed: {sum(group.result == 'for')} of {len(group)}."
    kinds = tests.result.mask((tests.result == "open") & tests.p_value.isna(), "untested")
    for kind, title in _FAILURE_TITLES.items():
        failed = tests[kinds == kind].sort_values("effect", ascending=False, kind="stable")
        names = [
            text if np.isnan(effect) else f"{text} ({effect:+.1%})"
            for text, effect in zip(failed.inequality, failed.effect, strict=True)
        ]
        if listed := names[: _MAX_LISTED.get(kind)]:
            remainder = f"; and {len(names) - len(listed)} more" if len(names) > len(listed) else ""
            yield f"{title}: {'; '.join(listed)}{remainder}."


def select_runs(rows: pd.DataFrame, metric: str = "mae", **filters: object) -> pd.Series:
    """Return `metric` by run for the rows whose columns equal `filters`. It is empty if there are none."""
    for column, value in filters.items():
        rows = rows[rows[column] == value]
    return rows.set_index("run")[metric].astype(float)
