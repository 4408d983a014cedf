"""Each baseline against a plain, dense transcription of its definition."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, make_dataset, make_synthetic_matrix

import qos_keras as qk
from qos_keras.data.observations import Observations
from qos_keras.datasets.simulator import simulate
from qos_keras.models.baselines import factors, means, neighbours

RNG = np.random.default_rng(0)
R = RNG.lognormal(-0.5, 1, (28, 24)) * (RNG.random((28, 24)) < 0.7)
R[5, 1:], R[5, 0] = 0, 0.7  # a user with no neighbour
M, TRAIN = R > 0, Observations.from_matrix(R)


def predict_all_pairs(predict):
    user, service = (index.ravel()[::-1].astype("int32") for index in np.indices(R.shape))
    return predict(user, service)[::-1].reshape(R.shape)


def compute_similarities(r):
    seen, mean = r > 0, r.sum(1) / (r > 0).sum(1)
    table = np.zeros((len(r), len(r)))
    for u, v in np.ndindex(table.shape):
        both = seen[u] & seen[v]
        a, b = r[u, both] - mean[u], r[v, both] - mean[v]
        if u != v and both.sum() >= 2 and (a @ a) * (b @ b) > 0:
            table[u, v] = max(a @ b / np.sqrt((a @ a) * (b @ b)), 0)
    return table, mean


def predict_pcc(r):
    table, mean = compute_similarities(r)
    out = np.zeros(r.shape)
    for u, s in np.ndindex(r.shape):
        best = sorted((v for v in range(len(r)) if r[v, s] > 0 and table[u, v] > 0), key=lambda v: -table[u, v])[:10]
        estimate = mean[u] + table[u, best] @ (r[best, s] - mean[best]) / table[u, best].sum() if best else 0
        out[u, s] = estimate if estimate > 0 else mean[u]
    return out


def run_gradient_descent(blend, penalty, step, iterations):
    def compute_objective(u, s):
        return ((M * (blend @ u @ s.T - R)) ** 2).sum() / 2 + penalty / 2 * ((u**2).sum() + (s**2).sum())

    u, s = factors.initialize_factors(R.shape, 10, 3)
    for _ in range(iterations):
        error = M * (blend @ u @ s.T - R)
        du, ds, t = blend.T @ error @ s + penalty * u, error.T @ blend @ u + penalty * s, step
        while compute_objective(u - t * du, s - t * ds) > compute_objective(u, s):
            t /= 2
        u, s = u - t * du, s - t * ds
    return blend @ u @ s.T


def test_means():
    np.testing.assert_allclose(predict_all_pairs(means.umean(TRAIN))[:, 0], R.sum(1) / M.sum(1))
    np.testing.assert_allclose(predict_all_pairs(means.imean(TRAIN))[0], R.sum(0) / M.sum(0))


def test_medians():
    masked = np.ma.masked_equal(R, 0)
    np.testing.assert_allclose(predict_all_pairs(means.umedian(TRAIN))[:, 0], np.ma.median(masked, axis=1))
    np.testing.assert_allclose(predict_all_pairs(means.imedian(TRAIN))[0], np.ma.median(masked, axis=0))


def test_kernels_run_without_a_writable_cache(tmp_path):
    shutil.copytree(ROOT / "qos_keras", tmp_path / "qos_keras", ignore=shutil.ignore_patterns("__pycache__"))
    for path in "qos_keras/models/baselines/__pycache__", "home":  # a file where the directory belongs also blocks root
        (tmp_path / path).touch()
    code = (
        "from qos_keras.models.baselines.factors import compute_dot, np; print(compute_dot((0,), *[np.eye(2), 0] * 2))"
    )
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.stdout == "1.0\n", process.stderr


def test_neighbours():
    assert ((compute_similarities(R)[0] > 0) @ M.astype(int)).max() > 10  # so the cut at ten matters
    np.testing.assert_allclose(predict_all_pairs(neighbours.upcc(TRAIN, 10)), predict_pcc(R))
    np.testing.assert_allclose(predict_all_pairs(neighbours.ipcc(TRAIN, 10)), predict_pcc(R.T).T)
    np.testing.assert_allclose(
        predict_all_pairs(neighbours.uipcc(TRAIN, 10, 0.1)), 0.1 * predict_pcc(R) + 0.9 * predict_pcc(R.T).T
    )


@pytest.mark.parametrize("step", [0.01, 1.0])  # the second needs halving
def test_pmf(step):
    np.testing.assert_allclose(
        predict_all_pairs(factors.pmf(TRAIN, 3, 10, 6, 2.0, step)), run_gradient_descent(np.eye(len(R)), 2.0, step, 6)
    )


def test_nimf():
    table = compute_similarities(R)[0]
    table[table < np.sort(table)[:, [-10]]] = 0
    blend = 0.4 * np.eye(len(R)) + 0.6 * table / np.maximum(table.sum(1, keepdims=True), 1e-300)
    np.testing.assert_allclose(
        predict_all_pairs(factors.nimf(TRAIN, 3, 10, 6, 2.0, 0.5, 10, 0.4)), run_gradient_descent(blend, 2.0, 0.5, 6)
    )


def test_nmf():
    u, s = factors.initialize_factors(R.shape, 10, 3)
    for _ in range(6):
        u = u * (R @ s) / ((M * (u @ s.T)) @ s + 2 * u)
        s = s * (R.T @ u) / ((M * (u @ s.T)).T @ u + 2 * s)
    np.testing.assert_allclose(predict_all_pairs(factors.nmf(TRAIN, 3, 10, 6, 2.0)), u @ s.T)


def test_cmf():
    u, s = factors.initialize_factors(R.shape, 4, 3)
    for iteration in range(6):
        residual, step = M * (R - u @ s.T), 0.03 * 0.9 ** (iteration / 50)
        gradient = residual / (residual**2 + 1)
        u, s = u - step * (u - gradient @ s), s - step * (s - gradient.T @ u)
    np.testing.assert_allclose(predict_all_pairs(factors.cmf(TRAIN, 3, 4, 6, 1.0, 0.03)), u @ s.T)


def test_toolkit_hyperparameters_apply_only_to_wsdream():
    toolkit = qk.model("pmf", iterations=1).fit(simulate(attribute="tp", calls=9000)).settings
    assert (toolkit["penalty"], toolkit["step"]) == (800, 0.001)
    assert qk.model("pmf").fit(make_dataset(make_synthetic_matrix())).settings["penalty"] < 3


def test_neighbours_predict_repeated_and_partial_queries():
    user, service = np.array([[3, 3, 7, 3, 9], [2, 2, 4, 8, 2]], "int32")
    np.testing.assert_allclose(neighbours.upcc(TRAIN, 10)(user, service), predict_pcc(R)[user, service])
