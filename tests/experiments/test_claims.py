from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from experiments import gcf_accuracy, gcf_curves
from experiments.reporting import claims


def test_verdict_combines_inequalities():
    base, none = pd.Series([1.0, 2.0, 3.0, 4.0]), pd.Series(dtype=float)
    worse, unclear = base + np.array([0.5, 0.52, 0.48, 0.5]), base + np.array([1, -1, 0.5, 0])

    def judge_pairs(*pairs):
        return claims.judge_claim("", {"MAE": [claims.compare_means("", *pair) for pair in pairs]}).outcome

    assert judge_pairs((base, worse)) == claims.HOLDS
    assert judge_pairs((base, worse), (worse, base)) == claims.FAILS
    assert judge_pairs((base, worse), (base, unclear)) == judge_pairs((base, worse), (base, none)) == claims.UNDECIDED
    assert judge_pairs((base[:1], worse[:1])) == judge_pairs() == claims.UNDECIDED


def test_accuracy_verdicts_match_synthetic_errors():
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "density": density, "run": run, "mae": (2 - rank / 10) * (1 - density) + rng.normal(0, 1e-3)}
        for rank, model in enumerate(gcf_accuracy.MODELS)
        for density in (0.05, 0.3)
        for run in range(5)
    ]
    verdicts = gcf_accuracy.judge_claims(SimpleNamespace(rows=pd.DataFrame(rows), default_rows=pd.DataFrame(rows)))
    assert [result.outcome for result in verdicts[:4]] == [claims.HOLDS] * 3 + [claims.FAILS]


def get_outcome(*inequalities):
    return claims.judge_claim("", {"MAE": inequalities}).outcome


KINDS = {
    "order": lambda a, b: claims.compare_means("", a[0], b[0]),
    "spread": lambda a, b: claims.compare_spreads("", a[0], b[0]),
    "bound": lambda a, b: claims.compare_means("", a[0] - b[0], 0 * a[0]),
    "all of a curve": lambda a, b: claims.check_all_below("", a - b, 0),
    "some of a curve": lambda a, b: claims.check_any_above("", a - b, 0),
}


@pytest.mark.parametrize("runs", [2, 3, 4, 10])
@pytest.mark.parametrize("skew", [0.01, 0.7])
@pytest.mark.parametrize("kind", KINDS)
def test_false_positive_rate(kind, skew, runs):
    draws = np.random.default_rng(0).lognormal(0, skew, (200, 2, runs, 20))
    outcomes = [get_outcome(KINDS[kind](pd.DataFrame(a), pd.DataFrame(b))) for a, b in draws]
    assert outcomes.count(claims.UNDECIDED) >= 0.9 * len(outcomes)


def test_spread_verdict_needs_four_runs():
    narrow, wide = (pd.Series(np.linspace(-size, size, 10)) for size in (0.01, 1))
    assert get_outcome(claims.compare_spreads("", narrow, wide)) == claims.HOLDS
    assert get_outcome(claims.compare_spreads("", wide, narrow)) == claims.FAILS
    assert get_outcome(claims.compare_spreads("", wide[:2], narrow[:2])) == claims.UNDECIDED


def test_two_equal_differences_are_undecided():
    assert get_outcome(claims.compare_means("", pd.Series([1.0, 1.0]), pd.Series([0.0, 0.0]))) == claims.UNDECIDED


def test_curve_claims_use_the_mean_curve():
    rng, epoch = np.random.default_rng(0), np.arange(80)
    knee = pd.DataFrame(0.9 - epoch / 400 + 0.1 * (epoch == 8) + rng.normal(0, 0.002, (10, 80)))
    jumpy = pd.DataFrame(0.4 + 0.06 * (epoch % 10 == np.arange(10)[:, None]) + rng.normal(0, 0.002, (10, 80)))

    def judge_curves(*curves):
        return claims.judge_claim("", gcf_curves.compare_curves({0.05: curves})).outcome

    assert judge_curves(knee, jumpy) == claims.HOLDS
    assert judge_curves(knee, jumpy + epoch / 500) == claims.FAILS
    assert judge_curves(knee.iloc[:, :2], jumpy[:0]) != claims.HOLDS


def test_evidence_gives_the_subject_the_effects_and_the_failures():
    noise = np.array([0.001, -0.001, 0.002, -0.002])
    base = pd.Series(np.ones(4))
    others = {"B": 2 + noise, "C": 0.8 + noise, "D": 1.25 + 300 * noise, "E": [4.0], "F": []}
    tests = [claims.compare_means(f"A < {name}", base, pd.Series(runs, dtype=float)) for name, runs in others.items()]
    assert claims.judge_claim("", {"A's MAE": tests}).summary.splitlines() == [
        "A's MAE: -75.0% to +25.0%. Significant as claimed: 1 of 4.",
        "Significantly against the claim: A < C (+25.0%).",
        "Not significant: A < D (-20.0%).",
        "Too few runs to test: A < E (-75.0%).",
        "No results: A < F.",
    ]
    assert "lack the models" in claims.judge_claim("", {"A's MAE": tests[-1:]}).summary
