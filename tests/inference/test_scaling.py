from pathlib import Path

import numpy as np
import pytest

from qos_keras import Predictor
from qos_keras.datasets.simulator import simulate
from qos_keras.inference.scaling import TargetScaler, clip_outliers

FILES = Path(__file__).parents[1] / "fixtures" / "files"
VALUES = np.random.default_rng(0).lognormal(5, 0.5, 200)


@pytest.mark.parametrize("scaling", ["standard", "log"])
@pytest.mark.parametrize("extremes", [[2.0**64], [60_000], [1e-12], [2.0**32, 2.0**32, 2.0**64]])
def test_extreme_values_do_not_move_the_scale(scaling, extremes):
    values = np.r_[VALUES, extremes]
    clean, scale = TargetScaler.from_values(VALUES, scaling, True), TargetScaler.from_values(values, scaling, True)
    assert (scale.centre, scale.unit) == pytest.approx((clean.centre, clean.unit), rel=0.06 * len(extremes))
    assert scale.limits[1] == VALUES.max()
    assert scale.transform(values).max() == scale.transform(VALUES).max()


def test_heavy_tails_and_slow_services_are_left_alone():
    for values in simulate(60, 200).observations.value, np.r_[VALUES, [30_000] * 4], np.array([10.0, 12, 15, 300]):
        assert clip_outliers(values) is values
        scale = TargetScaler.from_values(values, "standard", False)
        assert np.array_equal(scale.transform(values), ((values - values.mean()) / values.std()).astype("float32"))


@pytest.mark.slow
def test_one_huge_value_leaves_the_other_predictions():
    clean, wild = (Predictor.fit(FILES / name) for name in ("outlier-clean.csv", "outlier.csv"))
    before, after = (model.rank().set_index(["user", "service"]).sort_index() for model in (clean, wild))
    change = (after.prediction / before.prediction - 1).abs().drop(("u0", "s3"))
    assert change.median() < 0.02
    assert change.quantile(0.95) < 0.05
    assert after.value["u0", "s3"] == 2.0**64


def test_config_has_the_stored_keys():
    config = {"log": True, "offset": 0.5, "centre": 2.0, "unit": 0.25, "limits": (1.0, 9.0), "ceiling": 90.0}
    assert TargetScaler(True, 0.5, 2.0, 0.25, (1.0, 9.0), 90.0).to_config() == config
    assert TargetScaler.from_config(config | {"limits": [1.0, 9.0]}).to_config() == config
    del config["ceiling"]
    assert TargetScaler.from_config(config).ceiling is None
