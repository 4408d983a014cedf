import numpy as np
import pandas as pd
import pytest
from conftest import make_log, make_synthetic_matrix

from qos_keras import InputError, Predictor
from qos_keras.datasets.simulator import simulate

pytestmark = pytest.mark.slow


def compute_mae(predictor, log, **context):
    return (predictor.predict(log, **context).prediction - log.value).abs().mean()


@pytest.fixture(scope="module")
def fitted_simulation():
    """GCF+ on half of a simulated matrix, without its first ten users and its first ten services."""
    observations = simulate(70, 120).observations
    log = observations.to_index_frame().astype({"user": str, "service": str})
    new = (observations.user < 10) | (observations.service < 10)
    is_train = ~new & (np.random.default_rng(0).random(len(log)) < 0.5)
    contexts = {"users": observations.users[10:], "services": observations.services[10:]}
    # Searching for the decay would take most of the time, and has a test of its own.
    predictor = Predictor.fit(log[is_train], model="gcf-plus[decay=0.7,members=2]", epochs=30, **contexts)
    return predictor, observations, log, is_train, new


def test_gcf_plus_beats_the_medians_and_its_intervals_cover(fitted_simulation):
    predictor, _, log, is_train, new = fitted_simulation
    errors, test = predictor.held_out, log[~is_train & ~new]
    assert errors["held_out_mae"] < errors["service_median_mae"] < errors["global_median_mae"]
    predictions = predictor.predict(test)
    assert predictions.index.equals(test.index)
    assert (
        (predictions.lower > 0)
        & (predictions.lower <= predictions.prediction)
        & (predictions.prediction <= predictions.upper)
    ).all()
    assert test.value.between(predictions.lower, predictions.upper).mean() == pytest.approx(0.9, abs=0.04)
    spread, width = (
        test.groupby("service").value.std(),
        (predictions.upper - predictions.lower).groupby(test.service).median(),
    )
    assert spread.corr(width, method="spearman") > 0.3


def test_unknown_ids_get_medians_and_are_flagged(fitted_simulation):
    predictor, _, log, is_train, _ = fitted_simulation
    train = log[is_train]
    predictions = predictor.predict(pd.DataFrame({"user": ["x", 20, "x"], "service": [30.0, "y", "y"]}))
    medians = [
        observations.value.median() for observations in (train[train.service == "30"], train[train.user == "20"], train)
    ]
    assert predictions.prediction.tolist() == pytest.approx(medians, rel=0.02)
    assert predictions[["known_user", "known_service"]].to_numpy().tolist() == [
        [False, True],
        [True, False],
        [False, False],
    ]


def test_context_alone_improves_a_new_users_predictions(fitted_simulation):
    predictor, observations, log, _, _ = fitted_simulation
    pairs = log[(observations.user < 10) & (observations.service >= 10)]
    assert compute_mae(predictor, pairs, users=observations.users) < compute_mae(predictor, pairs)
    assert not predictor.rank("3", top=2, users=observations.users).known_user.any()
    with pytest.raises(InputError, match="its fields are country"):
        predictor.predict(pairs, users=pd.DataFrame({"user": ["3"], "planet": ["Mars"]}))


@pytest.mark.parametrize("model", ["gcf-plus", "efm", "nlmf"])
def test_update_fits_new_ids_and_changes_no_other_prediction(model, tmp_path, caplog):
    observations = make_synthetic_matrix()
    log, new = make_log(observations), (observations.user >= 27) | (observations.service >= 37)
    is_update = new & (np.random.default_rng(0).random(len(log)) < 0.5)
    predictor = Predictor.fit(log[~new], model=f"{model}[validation=0.05]", epochs=60)
    before, cold_start_mae = predictor.predict(log[~new]), compute_mae(predictor, log[new & ~is_update])
    later = pd.concat([log[is_update], pd.DataFrame({"user": ["u00"], "service": ["s05"], "value": [0.001]})])
    with caplog.at_level("INFO"):
        predictor.update(later).save(tmp_path / "new.keras")
    assert "3 new users and 3 new services" in caplog.text
    updated = Predictor.load(tmp_path / "new.keras")
    pd.testing.assert_frame_equal(updated.predict(log[~new]), before)
    assert compute_mae(updated, log[new & ~is_update]) < 0.6 * cold_start_mae
    repeated_pair = updated.rank("u00", among=["s05"])
    assert repeated_pair[["value", "probes"]].to_numpy().tolist() == [[log.value[5], 2]]


@pytest.mark.parametrize(
    "log",
    [
        make_log(make_synthetic_matrix(6, 12)).assign(value=lambda log: log.value * 1e9),
        make_log(make_synthetic_matrix(6, 12)).assign(value=lambda log: log.value.round()),
        make_log(make_synthetic_matrix(6, 12)).assign(value=0.0),
        make_log(make_synthetic_matrix(1, 400)),
        make_log(make_synthetic_matrix(1, 1)),
    ],
    ids=["huge unit", "zeros", "constant", "one user", "one cell"],
)
@pytest.mark.parametrize("model", ["ucmf", "efm"])
def test_degenerate_data_gives_finite_predictions_in_its_range(log, model):
    predictions = Predictor.fit(log, model=f"{model}[max_epochs=60]", zeros="keep").predict(log)
    assert (predictions.known_user & predictions.known_service).all()
    assert predictions.prediction.between(log.value.min() * 0.9999, log.value.max() * 1.0001).all()


def test_gcf_plus_selects_strong_weight_decay_on_noise():
    log = make_log(make_synthetic_matrix()).assign(value=np.random.default_rng(0).lognormal(size=1200))
    train = log.sample(600, random_state=0)
    test = log.drop(train.index)
    assert (
        compute_mae(Predictor.fit(train, model="gcf-plus[layers=(32,),members=1]", epochs=50), test)
        < 1.03 * (test.value - train.value.median()).abs().mean()
    )


def test_throughput_ranks_the_highest_first(wsdream_directory):
    ranking = Predictor.fit(wsdream_directory, attribute="tp", model="efm", epochs=1).rank(0)
    assert (ranking.service[0], ranking.value[0]) == ("0", 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "upcc"}, "baseline"),
        ({"better": "max"}, "better"),
        ({"repeats": "first"}, "repeats"),
        ({"ok": {"status": 200}}, "status=200"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Predictor.fit(make_log(make_synthetic_matrix(2, 2)), **options)
