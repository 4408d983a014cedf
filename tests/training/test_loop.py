import random
from dataclasses import replace

import keras
import numpy as np
import pytest
from conftest import make_dataset, make_synthetic_matrix

import efm_keras
import gcf_keras
import qos_keras as qk
from qos_keras import runtime
from qos_keras.data.features import FeatureEncoder
from qos_keras.inference.compiled_forward import BUFFER_SIZE, CompiledForward, get_variable_values
from qos_keras.inference.divergence import DivergedError
from qos_keras.training import fit as fitting
from qos_keras.training import loop_cache, trainer
from qos_keras.training.batches import generate_shuffled_batches, make_batches
from qos_keras.training.config import Monitor
from qos_keras.training.fit import fit_ensembles
from qos_keras.training.loop import Loop
from qos_keras.training.objective import Objective
from qos_keras.training.optimized_layers import HashDropout, HashNoise
from qos_keras.training.trainer import train_networks

pytestmark = pytest.mark.any_backend
RNG = np.random.default_rng(0)


def fit(cells, config, seed, on_epoch=None):
    return fit_ensembles([(cells, seed)], config, on_epoch and Monitor(on_epoch=on_epoch))[0].ensemble


def make_paper_config(name):
    return qk.model(name, recipe="paper").make_training_config(make_dataset(make_synthetic_matrix()))


def remove_dropout(model):
    def copy(layer):
        return (
            keras.layers.Identity()
            if isinstance(layer, keras.layers.Dropout)
            else layer.from_config(layer.get_config())
        )

    return keras.models.clone_model(model, clone_function=copy)


def train_in_loop(model, optimizer, loss, user, service, target, epochs=1, **options):
    loop = Loop(model, optimizer, loss, 8, **options)
    batches = make_batches({"user": user, "service": service}, target, [np.arange(len(user))] * epochs, 8)
    (state,) = loop.train(
        [loop.create_state(model, RNG)], [batches], np.full(len(batches["target"]), loop.learning_rate)
    )
    return [np.asarray(value) for value in loop.extract_weights(state, model)]


@pytest.mark.parametrize(
    ("build", "optimizer", "package", "repeats"),
    [
        (lambda: efm_keras.efm(30, 30, size=4), efm_keras.optimizer, efm_keras, True),
        (lambda: efm_keras.efm(30, 30, size=4), lambda: efm_keras.optimizer(adam=True), efm_keras, False),
        (lambda: gcf_keras.resnet_cf(30, 30, t_factor=4, depth=2), keras.optimizers.SGD, gcf_keras, True),
        (lambda: gcf_keras.hyresnet_cf(30, 30, t_factor=4, depth=2), gcf_keras.optimizer, gcf_keras, False),
        (
            lambda: gcf_keras.dnn_cf(30, 30, layers=(72, 64)),
            lambda: keras.optimizers.Adam(epsilon=1e-4),
            gcf_keras,
            False,
        ),
    ],
)
@pytest.mark.slow
def test_the_loop_reaches_the_weights_of_keras_own_training(build, optimizer, package, repeats):
    keras.utils.set_random_seed(1)
    model, stock_model = remove_dropout(build()), remove_dropout(build())
    start = model.get_weights()
    stock_model.set_weights(start)
    user, service = (RNG.integers(5, size=29) if repeats else RNG.permutation(29) for _ in range(2))
    target = RNG.uniform(1, 2, 29).astype("float32")  # 29 cells leave a short last batch
    trained = train_in_loop(model, optimizer(), package.loss(), user, service, target, epochs=3)
    stock_model.compile(optimizer(), package.loss())
    stock_model.fit([user, service], target, batch_size=8, epochs=3, shuffle=False, verbose=0)
    assert max(np.abs(a - b).max() for a, b in zip(start, trained, strict=True)) > 1e-3
    for value, expected in zip(trained, stock_model.variables, strict=True):
        np.testing.assert_allclose(value, expected.numpy(), atol=2e-5)


def test_every_cell_trains_and_sgd_touches_no_other_row():
    model, ids = efm_keras.efm(40, 40, size=3), np.arange(1, 28)
    start = model.get_weights()
    trained = train_in_loop(
        model, efm_keras.optimizer(), efm_keras.loss(), ids, ids, np.ones(27), penalty=0.5, steps_per_call=2
    )
    tables = [(before, after) for before, after in zip(start, trained, strict=True) if len(before) == 40]
    assert len(tables) == 4
    for before, after in tables:
        assert np.flatnonzero((before != after).any(axis=1)).tolist() == ids.tolist()


def test_prediction_matches_keras_across_blocks_and_buffers():
    model = gcf_keras.nlmf(30, 40)
    user, service = (RNG.integers(n, size=BUFFER_SIZE + 700) for n in (30, 40))
    outputs = CompiledForward(model)(get_variable_values(model), {"user": user, "service": service})
    np.testing.assert_allclose(outputs, model([user, service]), atol=1e-6)


def test_a_reused_loop_gives_what_a_fresh_one_gives():
    cells, recipe = make_synthetic_matrix(), replace(make_paper_config("nlmf"), epochs=3)
    loop_cache._cache.clear()
    first = fit(cells, recipe, 5)
    expected = first.predict(cells.user, cells.service)["prediction"]
    loops = set(map(id, loop_cache._cache.values()))
    other = fit(cells[np.arange(500)], recipe, 6).predict(cells.user, cells.service)["prediction"]
    again = fit(cells, recipe, 5).predict(cells.user, cells.service)["prediction"]
    assert set(map(id, loop_cache._cache.values())) == loops
    np.testing.assert_array_equal(again, expected)
    assert not np.allclose(other, expected)
    np.testing.assert_array_equal(
        np.ravel(first.members[0].model([cells.user, cells.service])).round(4), expected.round(4)
    )


def test_data_of_a_similar_size_shares_a_loop_whose_spare_rows_change_nothing(monkeypatch):
    recipe, cells = replace(make_paper_config("ucmf"), epochs=2), make_synthetic_matrix(20, 50)
    fit(make_synthetic_matrix(), recipe, 0)
    loops = set(map(id, loop_cache._cache.values()))
    shared = fit(cells, recipe, 0).members[0].model.get_weights()
    assert set(map(id, loop_cache._cache.values())) == loops
    monkeypatch.setattr(loop_cache, "_get_padded_shapes", lambda *_: {})
    for padded, exact in zip(shared, fit(cells, recipe, 0).members[0].model.get_weights(), strict=True):
        np.testing.assert_allclose(padded, exact, atol=1e-7)


def test_padding_the_width_of_efm_changes_no_weight():
    config, cells = replace(make_paper_config("efm-l1"), epochs=2), make_synthetic_matrix()
    assert config.can_pad_width
    padded, exact = (
        fit(cells, replace(config, can_pad_width=can_pad_width), 0).members[0].model.get_weights()
        for can_pad_width in (True, False)
    )
    for actual, expected in zip(padded, exact, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_long_epoch_comes_in_pieces_that_hold_the_same_batches():
    ids = np.arange(29)
    whole, pieces = (
        [*generate_shuffled_batches({"user": ids}, ids, 1, 4, max_steps, np.random.default_rng(0))]
        for max_steps in (8, 3)
    )
    assert [len(piece["user"]) for piece in pieces] == [3, 3, 2]
    for name, column in whole[0].items():
        np.testing.assert_array_equal(np.concatenate([piece[name] for piece in pieces]), column)


def test_runs_vectorized_or_threaded_equal_sequential_runs(monkeypatch):
    recipe = replace(make_paper_config("nlmf"), epochs=12, patience=1)
    runs = [(make_synthetic_matrix(seed=seed), seed) for seed in range(3)]
    apart = [fit(cells, recipe, seed) for cells, seed in runs]
    monkeypatch.setattr(
        runtime.get_backend_module("training"), "supports_vectorized_runs", lambda: runtime.get_backend() == "jax"
    )
    monkeypatch.setattr(runtime, "get_thread_count", lambda: 2)
    together = [result.ensemble for result in fit_ensembles(runs, recipe)]
    for alone, joint, (cells, _) in zip(apart, together, runs, strict=True):
        assert alone.notes["epochs"] == joint.notes["epochs"]
        pairs = cells.user, cells.service
        np.testing.assert_allclose(joint.predict(*pairs)["prediction"], alone.predict(*pairs)["prediction"], atol=1e-4)


def test_the_best_held_out_epoch_is_kept():
    cells, recipe = (
        make_synthetic_matrix(),
        replace(make_paper_config("efm"), validation=0.3, monitor_rmse=False, patience=2),
    )
    noise = replace(cells, value=RNG.lognormal(size=len(cells)))
    seen = []
    fitted = fit(noise, recipe, 0, lambda predict: seen.append(predict(cells)))
    assert len(seen) == fitted.notes["epochs"] + 2
    np.testing.assert_array_equal(fitted.predict(cells.user, cells.service)["prediction"], seen[-3])


def test_initial_weights_follow_the_seed_and_leave_the_random_module_as_it_was():
    expected, state = (
        loop_cache.build_model(
            make_paper_config("ucmf"), make_synthetic_matrix(), [FeatureEncoder()] * 2, 3
        ).get_weights(),
        random.getstate(),
    )
    np.testing.assert_array_equal(
        loop_cache.build_model(
            make_paper_config("ucmf"), make_synthetic_matrix(), [FeatureEncoder()] * 2, 3
        ).get_weights()[1],
        expected[1],
    )
    assert random.getstate() == state


@pytest.mark.parametrize("name", ["ucmf", "efm"])
@pytest.mark.parametrize("recipe", ["paper", "adaptive"])
def test_a_plateau_does_not_end_a_run(name, recipe, monkeypatch):
    """The shape of UCMF's validation error on WS-DREAM: a low at epoch 5, and none lower before epoch 39."""
    curve = iter([*np.linspace(0.9, 0.67, 5), *[0.68] * 33, *np.linspace(0.66, 0.5, 12)])
    monkeypatch.setattr(trainer, "_compute_validation_error", lambda *_: next(curve, 0.6))
    config = qk.model(name, recipe=recipe, batch_size=256).make_training_config(make_dataset(make_synthetic_matrix()))
    assert fit(make_synthetic_matrix(), replace(config, folds=1, refit=False), 0).notes["epochs"] == 50


@pytest.mark.parametrize(
    ("name", "overrides", "cells", "expected"),
    [
        ("ucmf", {}, 15_000, (400, 200)),
        ("nlmf", {}, 38_400, (160, 80)),
        ("nlmf", {}, 93_692, (80, 40)),  # 5% of WS-DREAM
        ("ucmf", {"max_epochs": 30}, 15_000, (30, 200)),
        ("ucmf", {"patience": 3}, 15_000, (400, 3)),
        ("ucmf", {"epochs": 7}, 15_000, (7, None)),
        ("resnet-cf", {}, 15_000, (80, 40)),
    ],
)
def test_short_epochs_do_not_cut_a_shallow_model_off(name, overrides, cells, expected):
    data = qk.load("simulated:200x600")
    train, _ = qk.split(data, cells / len(data.observations))
    recipe = qk.model(name, recipe="paper", **overrides).make_training_config(train)
    assert (recipe.epochs, recipe.patience) == expected


def test_short_epochs_are_extended_for_a_custom_model():
    def factors(n_users, n_services):
        return gcf_keras.ucmf(n_users, n_services)

    settings = qk.model(factors, recipe="paper", patience=1).fit(make_dataset(make_synthetic_matrix())).settings
    assert (settings["max_epochs"], settings["patience"]) == (400, 1)


def test_a_refit_is_calibrated_on_networks_with_its_own_decay(monkeypatch):
    trained, calibrating = [], []
    monkeypatch.setattr(
        fitting, "train_networks", lambda networks, *rest: trained.extend(networks) or train_networks(networks, *rest)
    )
    monkeypatch.setattr(
        fitting, "summarize_outputs", lambda outputs, scale: calibrating.extend(map(id, outputs)) or outputs[0]
    )
    recipe = replace(make_paper_config("ucmf"), epochs=1, refit=True, members=3, decays=(0.01, 0.02, 0.03))
    chosen = fit(make_synthetic_matrix(), recipe, 0).notes["decay"]
    assert [network.weight_decay for network in trained if id(network.validation_outputs) in calibrating] == [
        chosen
    ] * 3


def test_divergence_is_an_error():
    recipe = make_paper_config("efm")
    with pytest.raises(DivergedError):
        fit(make_synthetic_matrix(), replace(recipe, learning_rate=50.0), 0)


def test_hashed_dropout_and_noise_have_the_right_statistics():
    ones = keras.ops.ones((256, 128))
    layer = HashDropout(0.2)
    first, second = (np.asarray(layer(ones, training=True)) for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    noisy = np.asarray(HashNoise(0.1)(ones, training=True))
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 0.1), abs=0.003)


def test_efm_optimizer_updates_embeddings_sparsely():
    objective = Objective(efm_keras.efm(4, 4, size=2), efm_keras.optimizer(), efm_keras.loss(), penalty=0.0)
    assert len(objective.sparse_tables) == 4
