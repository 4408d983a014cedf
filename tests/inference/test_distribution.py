"""GCF+'s distribution, and the numbers in its context."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_log, make_synthetic_matrix
from scipy import integrate, optimize, stats

import qos_keras as qk
from qos_keras.data.features import CONTEXT, fit_feature_encoders
from qos_keras.inference import mixtures
from qos_keras.inference.scaling import TargetScaler
from qos_keras.splitting.protocols import summarize_dataset


def test_quantiles_and_the_mean_of_a_pooled_mixture():
    rng, scale, levels = np.random.default_rng(0), TargetScaler(log=True, limits=(0.001, 20.0)), (0.01, 0.5, 0.95)
    outputs = [
        np.c_[np.zeros(9), rng.dirichlet([1] * 3, 9), rng.normal(size=(9, 3)), rng.uniform(0.02, 0.6, (9, 3))]
        for _ in range(2)
    ]
    mixture = mixtures.pool_mixtures(outputs)
    actual, means = mixtures.compute_quantiles(mixture, levels), mixtures.compute_mean(mixture, scale)
    grid = np.linspace(-15, 15, 30_001)
    for cell, (weight, location, width) in enumerate(zip(*(part.T for part in mixture), strict=True)):
        parts = stats.logistic(location, width)
        expected = [optimize.brentq(lambda x: weight @ parts.cdf(x) - level, -30, 30) for level in levels]  # noqa: B023
        np.testing.assert_allclose(actual[:, cell], expected, atol=1e-4)
        density = parts.pdf(grid[:, None]) @ weight
        assert means[cell] == pytest.approx(
            integrate.trapezoid(scale.inverse_transform(grid) * density, grid), rel=0.02
        )


def test_the_shortcut_to_quantiles_agrees_with_the_graphs_steps_on_rugged_mixtures():
    rng, levels = np.random.default_rng(0), (0.001, 0.05, 0.5, 0.95, 0.999)
    parts = rng.dirichlet([0.3] * 12, 2000).T, rng.normal(size=(12, 2000)), 10 ** rng.uniform(-2.3, 0, (12, 2000))
    mixture = mixtures.Mixture(*(part.astype("float32") for part in parts))
    actual = mixtures.compute_quantiles(mixture, levels)
    np.testing.assert_allclose(actual, mixtures._solve_by_bisection(mixture, levels, np), atol=5e-3)
    alone = mixtures.compute_quantiles(mixtures.Mixture(*(part[:, :3] for part in mixture)), levels)
    np.testing.assert_allclose(alone, actual[:, :3], atol=1e-5)


def simulate_geographic_log(seed=0):
    """Latency that follows the distance over the Earth, for 60 users and 40 services."""
    rng = np.random.default_rng(seed)
    users, services = (
        pd.DataFrame(
            {
                "id": [f"{side}{n}" for n in range(count)],
                "Lat": rng.uniform(-40, 60, count),
                "Lon": rng.uniform(-130, 150, count),
            }
        )
        for side, count in (("u", 60), ("s", 40))
    )
    pairs = users.merge(services, how="cross")
    a, b, c, d = np.radians(pairs[["Lat_x", "Lon_x", "Lat_y", "Lon_y"]].to_numpy().T)
    km = 6371 * np.arccos(np.sin(a) * np.sin(c) + np.cos(a) * np.cos(c) * np.cos(b - d))
    log = pd.DataFrame(
        {"user": pairs.id_x, "service": pairs.id_y, "value": (10 + km / 70) * rng.lognormal(0, 0.1, len(km))}
    )
    return log, users, services


@pytest.fixture(scope="module")
def geographic_model(tmp_path_factory):
    log, users, services = simulate_geographic_log()
    is_new = log.user.isin(users.id[:10])
    users.loc[20, "Lat"] = np.nan
    model = qk.model("gcf-plus", members=2, decay=2.5, validation=0.05, batch_size=64)
    predictor = qk.Predictor.fit(
        log[~is_new].sample(frac=0.7, random_state=0), model=model, epochs=40, users=users[10:], services=services
    )
    predictor.save(path := tmp_path_factory.mktemp("placed") / "m.keras")
    return qk.Predictor.load(path), log[is_new], users, log[~is_new]


def test_coordinates_alone_halve_a_new_users_error(geographic_model):
    predictor, queries, users, _ = geographic_model
    with_them, without = (
        (predictor.predict(queries, users=context).prediction - queries.value).abs().mean() for context in (users, None)
    )
    assert with_them < 0.5 * without


def test_quantiles_are_in_order_and_agree_with_the_interval(geographic_model):
    predictor, queries, _, known = geographic_model
    predictions = predictor.predict(pd.concat([known, queries]), quantiles="0.99,0.05,0.95,0.5")
    assert list(predictions)[5:] == ["lower", "upper", "mean", "q0.05", "q0.5", "q0.95", "q0.99"]
    np.testing.assert_allclose(
        predictions[["q0.05", "q0.5", "q0.95"]], predictions[["lower", "prediction", "upper"]], rtol=1e-4
    )
    assert (predictions["q0.99"] >= predictions.upper).all()
    assert predictions["mean"].mean() == pytest.approx(known.value.mean(), rel=0.05)
    assert predictor.predict(known[:0], quantiles=[0.9]).shape == (0, 9)
    with pytest.raises(qk.InputError, match="between 0 and 1"):
        predictor.predict(known, quantiles=[95])


def test_a_table_labels_the_median_and_the_mean():
    rows = pd.DataFrame(
        {"label": ["A", "B"], "model": ["a", "b"], "key": [1, 2], "mae": [1.0, 2.0], "rmse": [5.0, 4.0]}
    )
    rows = rows.assign(mae_of_mean=[1.5, np.nan], rmse_of_mean=[3.0, np.nan], variant="", attribute="rt", density=0.1)
    cells = qk.table(rows.assign(data="d", protocol="paper", run=0, n_train=9), reference="A").cells
    assert cells["RMSE 10%"].to_dict() == {"A (median)": "5.000", "A (mean)": "3.000", "B": "4.000"}


def test_the_note_says_how_each_field_is_used(caplog):
    cells, rng = make_synthetic_matrix(), np.random.default_rng(0)
    users = pd.DataFrame({"user": [f"u{n:02}" for n in range(30)], "asn": rng.integers(65_000, size=30).repeat(2)[:30]})
    users = users.assign(
        hops=cells.compute_user_medians().argsort().argsort(), load=[*rng.random(29), "N/A"], name=users.user
    )
    with caplog.at_level("INFO"):
        qk.load(make_log(cells), users=users.assign(latitude="48,856", longitude=rng.random(30)))
    for use in (
        "asn (a category with 15",
        "hops (a number)",
        "load (a number)",
        "name (not used",
        "latitude (a coordinate)",
    ):
        assert use in caplog.text


@pytest.mark.parametrize(("latitude", "message"), [(139.7, "swapped"), ("35.7 N", "'u00' is '35.7 N'")])
def test_a_coordinate_that_is_none_is_refused(latitude, message):
    with pytest.raises(qk.InputError, match=message):
        qk.load(
            make_log(make_synthetic_matrix(1, 4)), users=pd.DataFrame({"user": ["u00"], "lat": latitude, "lng": 35.7})
        )


def test_wsdream_passes_its_coordinates_on(wsdream_directory):
    before = summarize_dataset(qk.load(wsdream_directory))
    lines = (wsdream_directory / "userlist.txt").read_bytes().split(b"\r\n")
    more = b"\t[Latitude]\t[Longitude]", b"", b"\t0\t90", b"\tnull\tnull", b"\t0\t-90"
    (wsdream_directory / "userlist.txt").write_bytes(b"\n".join(map(bytes.__add__, lines, more, strict=False)))
    data = qk.load(wsdream_directory)
    coordinates = fit_feature_encoders(data.observations, CONTEXT)[0].encode_coordinates(data.users)
    np.testing.assert_allclose(coordinates, [[0, 1, 0, 1], [0, 0, 0, 0], [0, -1, 0, 1]], atol=1e-6)
    assert (summarize_dataset(data).fingerprint == before.fingerprint, summarize_dataset(data) == before) == (
        True,
        False,
    )


def test_ldcf_and_plres_default_to_country_and_as():
    data = qk.load("simulated:6x12")
    assert qk.model("ldcf").select_fields(data) == ("country", "as")
    assert qk.model("ldcf[fields=(as,provider)]").select_fields(data) == ("as", "provider")
    with pytest.raises(qk.InputError, match="no field 'as'"):
        qk.model("plres", fields=("as",)).fit(make_dataset(make_synthetic_matrix()))
