"""The baselines that use time, each against a small example that is computed another way."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from timed_logs import make_dataset_from_rows, make_drifting_dataset, replace_values

import qos_keras as qk
from qos_keras.data.observations import Observations, make_id_table
from qos_keras.models.baselines import tensors

NAN = np.nan
# User 0 has a long history with service 0, and has only failed with service 1. Nobody has probed service 2.
LOG = make_dataset_from_rows(
    [(0, 0, time, value) for time, value in enumerate([9, 8, 7, NAN, 1, 2, 3, 4, 5])]
    + [(0, 1, 2, NAN), (1, 1, 0, 10), (1, 1, 5, 14), (1, 0, 1, 30)],
    shape=(3, 3),
    timeout=40.0,
)
PAIRS = pd.DataFrame({"user": ["0", "0", "2", "1", "new"], "service": ["0", "1", "0", "2", "new"]})


def test_pair_median():
    assert qk.model("pair-median").fit(LOG).predict(PAIRS).tolist() == [4.5, 12, 5, 14, 7]


def test_pair_mean_counts_a_failure_as_the_timeout():
    columns = qk.model("pair-mean").fit(LOG).in_full(PAIRS)
    assert columns["prediction"] == pytest.approx([79 / 9, 40, 109 / 10, 54 / 3, 173 / 13])
    assert columns["failure_rate"] == pytest.approx([1 / 9, 1, 1 / 10, 0, 2 / 13])


def test_recent_median_uses_probes_before_the_queried_time():
    fitted = qk.model("recent-median").fit(LOG)
    assert fitted.predict(PAIRS).tolist() == [3.5, 12, 5, 14, 7]
    assert fitted.predict(pd.DataFrame({"user": 0, "service": 0, "time": [0, 2, 5, 8]})).tolist() == [5, 8.5, 7.5, 3.5]
    dates = pd.DataFrame({"user": 0, "service": 0, "time": pd.to_datetime([2, 5], unit="s")})
    assert fitted.predict(dates).tolist() == [8.5, 7.5]


def test_a_forecast_by_recent_median_is_that_of_a_plain_loop():
    train, test = qk.split(make_drifting_dataset(4, 10, 16), 0.5, protocol="forecast")
    seen = pd.concat([train.frame(), test.tabulate_probes(test.forecast.seen)]).dropna()
    expected = []
    for row in test.frame().itertuples():
        past = seen[(seen.time < row.time) & (seen.service == row.service)]
        pair_probes = past[past.user == row.user].tail(6)
        expected.append((pair_probes if len(pair_probes) else past).value.median())
    np.testing.assert_allclose(qk.model("recent-median").fit(train).predict(test), expected)


@pytest.fixture(scope="module")
def tensor_data():
    """Sparse probes; and the same as a dense tensor with its mask."""
    rng = np.random.default_rng(0)
    values, mask = rng.lognormal(0, 0.7, (4, 6, 3)), rng.random((4, 6, 3)) < 0.6
    user, service, slot = np.nonzero(mask)
    measurements = Observations(user, service, values[mask], make_id_table(4), make_id_table(6))
    return measurements, slot, values * mask, mask


def reconstruct_tensor(factors):
    return np.einsum("uk,sk,tk->ust", *factors)


def contract_tensor(tensor, factors, axis):
    """For each factor of one axis, the sum over cells of the tensor times the other two factors."""
    others = [factor for index, factor in enumerate(factors) if index != axis]
    return np.einsum(["ust,sk,tk->uk", "ust,uk,tk->sk", "ust,uk,sk->tk"][axis], tensor, *others)


def predict_tensor(predictors):
    user, service = np.indices((4, 6)).reshape(2, -1)
    return np.stack([predict(user, service).reshape(4, 6) for predict in predictors], axis=2)


@pytest.mark.parametrize("pull", [0, 1.5])
def test_tf_and_wspred_match_a_dense_descent_with_a_line_search(tensor_data, pull):
    measurements, slot, values, mask = tensor_data
    means = values.sum(axis=2, keepdims=True) / np.maximum(mask.sum(axis=2, keepdims=True), 1)

    def compute_objective(factors):
        gaps = (reconstruct_tensor(factors) - values) ** 2 + pull * (reconstruct_tensor(factors) - means) ** 2
        return ((mask * gaps).sum() + 0.3 * sum((factor**2).sum() for factor in factors)) / 2

    factors, steps = tensors.initialize_factors(measurements, slot, 3, 7), set()
    for _ in range(25):
        error = mask * (reconstruct_tensor(factors) - values + pull * (reconstruct_tensor(factors) - means))
        gradients = [contract_tensor(error, factors, axis) + 0.3 * factors[axis] for axis in range(3)]
        for step in 2.0 ** -np.arange(21):
            moved = [factor - step * gradient for factor, gradient in zip(factors, gradients, strict=True)]
            if compute_objective(moved) <= compute_objective(factors):
                break
        factors = moved
        steps.add(step)
    assert len(steps) > 1
    settings = {"seed": 7, "rank": 3, "iterations": 25, "penalty": 0.3, "step": 1.0}
    predictors = (
        tensors.wspred(measurements, slot, pull=pull, **settings)
        if pull
        else tensors.tf(measurements, slot, **settings)
    )
    np.testing.assert_allclose(predict_tensor(predictors), reconstruct_tensor(factors), rtol=1e-7)


def test_ntf_matches_dense_updates(tensor_data):
    measurements, slot, values, mask = tensor_data
    factors = tensors.initialize_factors(measurements, slot, 3, 7)
    for axis in [0, 1, 2] * 25:
        estimated = contract_tensor(mask * reconstruct_tensor(factors), factors, axis)
        factors[axis] = factors[axis] * contract_tensor(values, factors, axis) / (estimated + 0.3 * factors[axis])
    predictors = tensors.ntf(measurements, slot, seed=7, rank=3, iterations=25, penalty=0.3)
    np.testing.assert_allclose(predict_tensor(predictors), reconstruct_tensor(factors), rtol=1e-7)


def test_repeats_within_a_slot_are_not_summed():
    data = make_dataset_from_rows([(u, s, 0, value) for u in range(3) for s in range(3) for value in (1, 3)])
    assert qk.model("ntf", rank=3, penalty=0).fit(data).predict(data) == pytest.approx(2, rel=1e-3)


def test_clus_takes_the_first_mean_that_exists():
    """Slots 0 and 1 are quiet, and 2 and 3 busy. Users 0 and 1 are quick and 2 is slow, and so are the services."""
    quiet = [(0, 0, 0, 1), (0, 0, 1, 3), (1, 1, 0, 8), (2, 0, 0, 50), (0, 2, 1, 52), (2, 1, 1, 54)]
    busy = [(0, 0, 2, 100), (1, 1, 3, 104), (2, 0, 2, 300), (2, 1, 3, 310), (1, 2, 2, 320), (0, 2, 2, 330)]
    # Probes so far apart in time fall into four of the 64 periods.
    fitted = qk.model("clus", clusters=2).fit(make_dataset_from_rows(quiet + busy))
    expected = {
        (0, 0, 1): 2,  # the pair in the quiet slots
        (0, 1, 0): 4,  # quick users with quick services in the quiet slots
        (2, 2, 2): 325,  # the service in that slot
        (2, 2, 3): 310,  # the user in that slot
    }
    queries = pd.DataFrame(list(expected), columns=["user", "service", "time"])
    assert fitted.predict(queries).tolist() == list(expected.values())


@pytest.mark.parametrize("name", ["imean", "uipcc[blend=0.5]"])
def test_under_toolkit_a_baseline_runs_on_each_slot_alone(name):
    train, test = qk.split(make_drifting_dataset(slots=3), 0.4, protocol="toolkit")
    prediction, measurements = qk.model(name).fit(train).predict(test), train.probes
    for slot in range(3):
        probes = measurements[measurements.time == slot]
        slot_set = train.select_pairs(
            Observations(probes.user, probes.service, probes.value, train.users, train.services)
        )
        rows = test.rows.time == slot
        np.testing.assert_allclose(prediction[rows], qk.model(name).fit(slot_set).predict(test.frame()[rows]))


def test_dataset_2_gets_the_toolkits_settings_and_other_data_its_own():
    small = make_drifting_dataset(slots=3)
    real = make_dataset_from_rows(small.tabulate_probes(small.probes).astype(float), (142, 4500), origin="wsdream2")
    for attribute, expected in ("rt", (0.8, 30, 800, 1)), ("tp", (0.4, 200, 50_000, 2)):
        train = qk.split(replace(real, attribute=attribute), 0.0003, protocol="toolkit")[0]
        uipcc, pmf, wspred = (
            qk.model(name).fit(train).settings for name in ("uipcc", "pmf[iterations=1]", "wspred[iterations=1]")
        )
        assert (uipcc["blend"], pmf["penalty"], wspred["penalty"], wspred["pull"]) == expected
    train = qk.split(small, 0.4, protocol="toolkit")[0]
    assert qk.model("tf").fit(train).settings["penalty"] < 10
    assert qk.model("tf", penalty=77).fit(train).settings["penalty"] == 77


def test_a_slot_without_successes_uses_the_previous_slot():
    data = make_drifting_dataset(slots=4)
    fitted = qk.model("ntf", penalty=0.1).fit(
        replace_values(data, np.where(data.probes.time == 2, NAN, data.probes.value))
    )
    first, failed, last = fitted.predict(pd.DataFrame({"user": 1, "service": 1, "time": [1, 2, 3]}))
    assert first == failed != last == fitted.predict(pd.DataFrame({"user": [1], "service": 1}))[0]
