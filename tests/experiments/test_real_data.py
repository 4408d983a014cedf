"""Compare with published results, if the real data is available."""

import os

import pytest

from experiments.reporting import published
from qos_keras.datasets.download import get_archive_path
from qos_keras.datasets.sources import load_wsdream
from qos_keras.datasets.wsdream import read_wsdream
from qos_keras.evaluation.sweep import Sweep
from qos_keras.splitting.protocols import summarize_dataset

SAMPLE = os.environ.get("QOS_WSDREAM_SAMPLE")


def score_first_run(data, model, density):
    (trial,) = Sweep("toolkit", 1).make_trials(data, [model], [density])
    return trial.run({summarize_dataset(data).fingerprint: data}).values


@pytest.mark.skipif(not SAMPLE, reason="QOS_WSDREAM_SAMPLE names no sample of WS-DREAM")
@pytest.mark.parametrize("model", ["umean", "imean", "upcc", "ipcc", "uipcc", "pmf", "nmf", "nimf", "nlmf"])
def test_sample_matches_published_mae(model):
    expected = published.load_published_results().query(
        "model == @model and attribute == 'rt' and density == 0.05 and round == 'mean'"
    )
    assert score_first_run(load_wsdream(SAMPLE, "rt"), model, 0.05)["mae"] == pytest.approx(
        expected.mae.item(), rel=0.04
    )


@pytest.mark.skipif(not get_archive_path().exists(), reason="the whole of dataset#1 is not in the cache")
@pytest.mark.parametrize("attribute", ["rt", "tp"])
def test_run_0_on_the_whole_dataset_is_the_toolkits_round_0(attribute):
    data = read_wsdream(get_archive_path(), attribute)
    for row in published.load_published_results().query("round == '0' and attribute == @attribute").itertuples():
        scores = score_first_run(data, row.model, row.density)
        assert (scores["mae"], scores["rmse"]) == pytest.approx((row.mae, row.rmse), rel=0.002), row
