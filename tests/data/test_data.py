import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import make_dataset, make_synthetic_matrix
from hypothesis import given
from hypothesis import strategies as st

from qos_keras import InputError
from qos_keras.data.observations import Observations
from qos_keras.datasets.simulator import simulate
from qos_keras.datasets.sources import load_wsdream
from qos_keras.datasets.wsdream import read_wsdream
from qos_keras.splitting.protocols import DatasetSummary, Split, summarize_dataset
from qos_keras.splitting.sampling import make_permutation
from qos_keras.splitting.splits import compute_training_size, split
from qos_keras.splitting.validation import split_holdout


def get_pair_set(observations):
    return set(zip(observations.user.tolist(), observations.service.tolist(), strict=True))


def test_read_wsdream_directory(wsdream_directory):
    observations = read_wsdream(wsdream_directory).observations
    assert observations.value.tolist() == [0.5, 1.5, 2, 0.25, 3, 1, 1, 1]
    assert observations.users.network.tolist() == ["192.0.2.0/24", "192.0.2.0/24", "198.51.100.0/24"]
    assert observations.users["as"].fillna("unknown").tolist() == ["AS1 A", "unknown", "AS2 São"]
    assert observations.services.provider.to_dict() == {str(n): f"p{n}.example" for n in range(4)}
    assert read_wsdream(wsdream_directory, "tp").better == "higher"


def test_zip_equals_directory(wsdream_directory, tmp_path):
    archive = shutil.make_archive(tmp_path / "copy", "zip", tmp_path, "dataset1")
    assert summarize_dataset(load_wsdream(archive, "rt")) == summarize_dataset(read_wsdream(wsdream_directory))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rtMatrix.txt", "1\t2\t3\t4\n1\t2\n", "damaged"),
        ("rtMatrix.txt", "1\t2\t3\t4\n", "truncated"),
        ("rtMatrix.txt", "inf\t1\n", "finite"),
        ("wslist.txt", "something else\n", "layout"),
    ],
)
def test_damaged_directory_error_names_the_cause(wsdream_directory, name, content, message):
    (wsdream_directory / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_wsdream(wsdream_directory)


def test_the_fingerprint_follows_values_and_context():
    data = simulate(6, 12)
    observations = data.observations
    changes = {}, {"value": observations.value * 2}, {"users": observations.users.assign(country="x")}
    assert (
        len({summarize_dataset(replace(data, pairs=replace(observations, **change))).fingerprint for change in changes})
        == 3
    )
    assert summarize_dataset(simulate(6, 12)) == summarize_dataset(data) != summarize_dataset(simulate(6, 12, seed=1))


def test_simulator_matches_wsdream_statistics():
    data = simulate()
    observations = data.observations
    assert (data.name, data.origin, observations.shape) == ("simulated", "simulated", (339, 5825))
    assert (observations.value.mean(), np.median(observations.value), observations.value.std()) == pytest.approx(
        (0.91, 0.32, 1.97), rel=0.05
    )
    assert 1 - len(observations) / (339 * 5825) == pytest.approx(0.05, abs=0.005)
    is_same_country = (
        observations.users.country.to_numpy()[observations.user]
        == observations.services.country.to_numpy()[observations.service]
    )
    assert np.median(observations.value[is_same_country]) < 0.6 * np.median(observations.value[~is_same_country])


def test_the_toolkit_shuffle_is_python_2s():
    order, draws = list(range(50)), random.Random(7)
    for i in range(49, 0, -1):
        j = int(draws.random() * (i + 1))
        order[i], order[j] = order[j], order[i]
    assert make_permutation(50, "toolkit", 7).tolist() == order
    assert make_permutation(1_873_838, "toolkit", 0)[:5].tolist() == [776847, 1834676, 560172, 1199131, 452736]


def test_training_sizes():
    def compute_size(shape, observations, protocol, density):
        return compute_training_size(DatasetSummary("", "rt", shape, observations, shape), Split(protocol, density, 0))

    assert compute_size((339, 5825), 1_873_838, "toolkit", 0.05) == 98_733
    assert compute_size((339, 5825), 1_873_838, "paper", 0.05) == 93_691
    assert compute_size((339, 5825), 272_730, "toolkit", 0.15) is None
    assert compute_size((10, 10), 100, "paper", 0.29) == 29


def test_the_protocols_test_different_cells():
    observations = make_synthetic_matrix()
    train, test = (part.observations for part in split(make_dataset(observations), 0.02))
    assert len(train) == 24
    assert get_pair_set(test) == get_pair_set(observations) - get_pair_set(train)
    train, test = (part.observations for part in split(make_dataset(observations), 0.02, 0, "toolkit"))
    assert get_pair_set(test) == {(u, s) for u in train.user.tolist() for s in train.service.tolist()} - get_pair_set(
        train
    )


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0.05, 0.5), st.integers(0, 99))
def test_holdout_keeps_a_row_for_every_id(users, services, fraction, seed):
    observations = Observations.from_matrix(np.random.default_rng(seed).normal(size=(users, services)))
    (train, validation), (_, next_fold) = (split_holdout(observations, fraction, seed, fold) for fold in (0, 1))
    assert (set(train.user), set(train.service)) == (set(observations.user), set(observations.service))
    assert get_pair_set(train) == get_pair_set(observations) - get_pair_set(validation)
    assert not get_pair_set(validation) & get_pair_set(next_fold)
