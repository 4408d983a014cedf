"""`to_keras` gives a plain Keras model, under either back end. test_stock_keras.py fine-tunes each catalog model's."""

import zipfile

import numpy as np
import pytest
from conftest import ROOT

import gcf_keras
import qos_keras as qk
from qos_keras.datasets.simulator import simulate

pytestmark = pytest.mark.any_backend


def get_indices(data):
    return [data.observations.user, data.observations.service]


@pytest.mark.slow
def test_a_papers_model_is_the_builders_graph_with_its_own_weights():
    data = simulate(8, 12)
    fitted = qk.model("hyresnet-cf", epochs=1, layers=(8, 4)).fit(data)
    exported, built = fitted.to_keras(), gcf_keras.hyresnet_cf(8, 12, layers=(8, 4))
    assert (exported.name, exported.compiled) == (built.name, False)
    assert list(map(type, exported.operations[:-1])) == list(map(type, built.operations))
    assert exported.layers[-1].name == "inverse_scaling"
    assert [weight.shape for weight in exported.weights] == [weight.shape for weight in built.weights]

    exported.set_weights([0 * weights for weights in exported.get_weights()])
    np.testing.assert_allclose(np.ravel(fitted.to_keras()(get_indices(data))), fitted.predict(data), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_loaded_predictor_exports_its_networks_without_ids(tmp_path, name):
    predictor = qk.Predictor.load(ROOT / "tests" / "fixtures" / f"{name}.keras")
    log = predictor.rank().dropna(subset="value")[["user", "service", "value"]]
    predictor.update(log[:3].assign(user="secret-client"))
    pairs = log[:3].assign(user=["secret-client", *log.user[:2]])
    model = predictor.to_keras()
    indices = [predictor.user_ids.get_indexer(pairs.user), predictor.service_ids.get_indexer(pairs.service)]
    np.testing.assert_allclose(np.ravel(model(indices)), predictor.predict(pairs).prediction, rtol=1e-4)
    model.save(path := tmp_path / "network.keras")
    with zipfile.ZipFile(path) as file:
        assert sorted(file.namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
        assert not any(b"secret-client" in file.read(member) for member in file.namelist())


def test_a_baseline_has_no_keras_model():
    with pytest.raises(qk.InputError, match="to_keras needs a Keras model"):
        qk.model("umean").fit(simulate(8, 12)).to_keras()
