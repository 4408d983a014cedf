"""The trained networks in figures/, which must work in stock Keras."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import qos_keras as qk

pytestmark = pytest.mark.slow
SAMPLE = os.environ.get("QOS_WSDREAM_SAMPLE")
DIRECTORY = ROOT / "figures" / "wsdream-sample"
MODELS = ("ucmf", "nlmf", "dnn-cf", "resnet-cf", "hyresnet-cf", "efm")
PATHS = {model: DIRECTORY / "networks" / f"rt_{model}_0.1.keras" for model in MODELS}
PREDICT_IN_STOCK_KERAS = """
import sys
sys.modules.update(dict.fromkeys(["qos_keras", "gcf_keras", "efm_keras"]))  # None makes an import fail
import keras
import numpy as np

indices = list(np.load("indices.npy"))
np.save("predictions.npy", [np.ravel(keras.saving.load_model(path)(indices)) for path in sys.argv[1:]])
"""


def predict_in_stock_keras(user, service, directory):
    np.save(directory / "indices.npy", [user, service])
    subprocess.run([sys.executable, "-c", PREDICT_IN_STOCK_KERAS, *PATHS.values()], cwd=directory, check=True)
    return dict(zip(MODELS, np.load(directory / "predictions.npy"), strict=True))


def test_networks_hold_only_weights_and_load_without_our_packages(tmp_path):
    assert set(DIRECTORY.glob("networks/*")) == set(PATHS.values())
    for path in PATHS.values():
        with zipfile.ZipFile(path) as file:
            assert sorted(file.namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
    service = np.arange(5825)
    predictions = pd.DataFrame(predict_in_stock_keras(service % 339, service, tmp_path))
    assert np.isfinite(predictions).all(axis=None)
    assert predictions.corr().min(axis=None) > 0.7  # untrained networks would not agree


@pytest.mark.skipif(not SAMPLE, reason="QOS_WSDREAM_SAMPLE names no sample of WS-DREAM")
def test_each_network_gives_its_row_of_the_results(tmp_path):
    _, test = qk.split(qk.load(SAMPLE), 0.1, 0, "toolkit")
    rows = pd.read_csv(DIRECTORY / "results.csv").query("attribute == 'rt' and density == 0.1 and run == 0")
    predictions = predict_in_stock_keras(test.observations.user, test.observations.service, tmp_path)
    for model, prediction in predictions.items():
        row = rows[(rows.model == model) & (rows.target == ("efm-accuracy" if model == "efm" else "gcf-accuracy"))]
        scores = qk.score(test, prediction)
        assert (scores["mae"], scores["rmse"]) == pytest.approx((row.mae.item(), row.rmse.item()), rel=1e-4), model
