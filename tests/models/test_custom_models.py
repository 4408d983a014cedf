"""A user's model gives what stock Keras gives, or a refusal that says why not."""

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_log, make_synthetic_matrix
from in_process import run_sweeps_in_process
from keras import layers, ops

import efm_keras
import gcf_keras
import qos_keras as qk
from qos_keras.datasets.simulator import simulate
from qos_keras.models.notation import to_json_value
from qos_keras.training import loop_cache, trainer
from qos_keras.training.batches import make_batches

DATA = make_dataset(make_synthetic_matrix(7, 9))  # 63 cells leave a short last batch
TRAIN, TEST = qk.split(simulate(20, 30), 0.5)


def build_graph(n_users, n_services, hidden_layer=lambda x: x, activation=None, model_class=keras.Model):
    inputs, p, q = gcf_keras.embed(n_users, n_services, 3)
    return model_class(inputs, layers.Dense(1, activation)(hidden_layer(layers.Concatenate()([p, q]))))


def make_compiled_factory(optimizer, loss):
    def build(n_users, n_services):
        model = build_graph(n_users, n_services)
        model.compile(optimizer(), loss)
        return model

    return build


class Doubled(keras.Model):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

    def call(self, inputs, training=None):
        return 2 * super().call(inputs, training=training)


class Subclassed(keras.Model):
    def __init__(self, n_users, n_services):
        super().__init__()
        self.p, self.q = layers.Embedding(n_users, 3), layers.Embedding(n_services, 3)

    def call(self, inputs):
        return ops.sum(self.p(inputs[0]) + self.q(inputs[1]), axis=1)


def build_shared_and_nested(n_users, n_services):
    table, index = layers.Embedding(n_users + n_services, 3), keras.Input((), dtype="int32")
    inner = keras.Model(index, table(index + n_users))
    user, service = keras.Input((), dtype="int32", name="user"), keras.Input((), dtype="int32", name="service")
    return keras.Model({"service": service, "user": user}, layers.Dense(1)(table(user) + inner(service)))


def make_scheduled_optimizer():
    return keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))


FACTORIES = {
    "compiled": make_compiled_factory(lambda: keras.optimizers.SGD(0.05, weight_decay=0.1), "log_cosh"),
    "a schedule, and a loss over the batch": make_compiled_factory(
        make_scheduled_optimizer, lambda y, prediction: ops.sqrt(ops.mean((y - prediction) ** 2))
    ),
    "its own call": lambda *shape: build_graph(*shape[:2], model_class=Doubled),
    "subclassed": Subclassed,
    "batch normalization": lambda a, b: build_graph(a, b, layers.BatchNormalization()),
    "activity loss": lambda a, b: build_graph(a, b, layers.Dense(2, activity_regularizer=keras.regularizers.L2(5.0))),
    "shared and nested": build_shared_and_nested,
}


@pytest.mark.any_backend
@pytest.mark.parametrize("case", FACTORIES)
def test_training_matches_stock_keras(case, monkeypatch):
    def generate_ordered_batches(inputs, target, epochs, size, max_steps, rng):
        return [make_batches(inputs, target, [np.arange(len(target))] * epochs, size)]

    def record_initial_weights(*arguments, build=loop_cache.build_model):
        initial_weights.append((model := build(*arguments)).get_weights())
        return model

    initial_weights, cells = [], DATA.observations
    monkeypatch.setattr(trainer, "generate_shuffled_batches", generate_ordered_batches)
    monkeypatch.setattr(loop_cache, "build_model", record_initial_weights)
    stock = FACTORIES[case](*cells.shape)
    optimizer_settings = {} if stock.compiled else {"optimizer": "sgd", "learning_rate": 0.05}
    fitted = qk.model(FACTORIES[case], recipe="paper", epochs=3, batch_size=16, **optimizer_settings).fit(DATA)
    pairs = cells.inputs if case == "shared and nested" else [cells.user, cells.service]
    stock(pairs)
    stock.set_weights(initial_weights[0])
    if not stock.compiled:
        stock.compile(keras.optimizers.SGD(0.05), "mse")
    stock.fit(pairs, cells.value.astype("float32"), batch_size=16, epochs=3, shuffle=False, verbose=0)
    np.testing.assert_allclose(fitted.predict(DATA), np.ravel(stock(pairs)), atol=1e-4)


class CustomTrainStep(Subclassed):
    def train_step(self, *data):
        return super().train_step(*data)


class CustomComputeLoss(Subclassed):
    def compute_loss(self, *data, **keywords):
        return 0.0


def build_mixed_precision(n_users, n_services):
    keras.config.set_dtype_policy("mixed_float16")
    return build_graph(n_users, n_services)


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (CustomTrainStep, {}, "own train_step"),
        (CustomComputeLoss, {}, "own compute_loss"),
        (lambda a, b: build_graph(a, b - 1), {}, "service_embedding has 8 rows, but needs 9"),
        (lambda a, b: Subclassed(a - 1, b), {}, "has 6 rows, but needs 7"),
        (build_mixed_precision, {}, "mixed_float16"),
        (lambda a, b: build_graph(a, b, activation="softplus"), {"scaling": "log"}, "stays between 0 and inf"),
        (lambda a, b: build_graph(a, b, activation="sigmoid"), {}, "stays between 0 and 1"),
        (make_compiled_factory(make_scheduled_optimizer, "mse"), {"learning_rate": 0.1}, "schedule"),
        (lambda a, b: 3, {}, "neither a Keras model"),
    ],
)
def test_unsupported_model_is_rejected(factory, settings, message):
    with pytest.raises(qk.InputError, match=message):
        qk.model(factory, **settings).fit(DATA)
    assert keras.config.dtype_policy().name == "float32"


def test_an_output_that_cannot_be_negative_is_trained_on_the_values():
    model = qk.model(
        lambda a, b: build_graph(a, b, activation="softplus"), epochs=60, learning_rate=0.02, validation=0.0
    )
    fitted = model.fit(DATA)
    assert fitted.settings["scaling"] == "raw"
    assert fitted.predict(DATA).mean() == pytest.approx(DATA.observations.value.mean(), rel=0.1)


def test_catalog_builder_as_a_custom_factory_predicts_the_same():
    settings = {"latent": 6, "loss": "mae", "epochs": 2, "validation": 0.05}
    builtin, custom = (qk.model(model, **settings).fit(TRAIN, 3).predict(TEST) for model in ("nlmf", gcf_keras.nlmf))
    np.testing.assert_array_equal(custom, builtin)
    training = {"optimizer": efm_keras.optimizer(), "loss": efm_keras.loss(), "scaling": "standard", "clip": True}
    shared = {"recipe": "paper", "epochs": 2, "context": True}
    builtin, custom = qk.model("efm", **shared), qk.model(efm_keras.efm, **shared, **training)
    np.testing.assert_array_equal(custom.fit(TRAIN).predict(TEST), builtin.fit(TRAIN).predict(TEST))


def test_custom_model_is_saved_loaded_and_updated(tmp_path):
    def build_with_context(n_users, n_services, seed, user_fields, size=4):
        model = efm_keras.efm(n_users, n_services, size=size, user_fields=user_fields)
        model.compile(keras.optimizers.Adam(0.01), lambda y, prediction: ops.abs(y - prediction) ** 1.5)
        return model

    log, users = (
        make_log(make_synthetic_matrix(6, 12)),
        pd.DataFrame({"user": [f"u{n:02}" for n in range(6)], "site": list("aaabbb")}),
    )
    first = qk.Predictor.fit(log, model=qk.model(build_with_context, size=5, validation=0.05), epochs=20, users=users)
    first.save(tmp_path / "m.keras")
    loaded = qk.Predictor.load(tmp_path / "m.keras")
    pd.testing.assert_frame_equal(loaded.predict(log), first.predict(log))
    assert (loaded.settings["size"], loaded.settings["learning_rate"], loaded.settings) == (5, 0.01, first.settings)
    assert loaded.embeddings("user").shape == (6, 5)
    assert loaded.update(log[:9].assign(user="new")).predict(log[:1].assign(user="new")).known_user.all()


class Zero:
    def __init__(self, n_users, n_services, seed):
        pass

    def fit(self, train, validation, users, services):
        pass

    def predict(self, pairs):
        return np.zeros(len(pairs))


def test_object_gets_the_fallback_except_in_a_cold_start_split():
    train, test = qk.split(simulate(20, 30), 0.5, protocol="cold-users")
    assert not qk.model(Zero).fit(train).predict(test).any()
    unmarked = make_dataset(train.observations)
    np.testing.assert_array_equal(*(qk.model(model).fit(unmarked).predict(test) for model in (Zero, "imedian")))


def test_a_model_without_a_version_is_never_reused(tmp_path, monkeypatch):
    run_sweeps_in_process(monkeypatch)
    level = [1.0]

    class Constant(Zero):
        def predict(self, pairs):
            return np.full(len(pairs), level[0])

    model, errors = qk.model(Constant), []
    for level[0] in 10.0, 50.0:
        errors.append(qk.evaluate(DATA, model, densities=0.7, runs=1, jobs=1, out=tmp_path).mae.item())
    assert errors[1] == pytest.approx(errors[0] + 40)


def test_two_factories_with_one_name_and_version_are_refused():
    first, second = (qk.model(type("Same", (Zero,), {"version": 1}), label=label) for label in "ab")
    with pytest.raises(qk.InputError, match="its own version"):
        qk.evaluate(DATA, [first, second])


def test_numpy_values_convert_to_json():
    assert to_json_value({"k": np.int64(3), "w": np.array([0.5])}) == {"k": 3, "w": [0.5]}


def test_efm_sums_a_custom_loss():
    by_name, by_object = (
        qk.model("efm", recipe="paper", epochs=2, loss=loss) for loss in ("mae", keras.losses.mean_absolute_error)
    )
    np.testing.assert_allclose(by_object.fit(TRAIN).predict(TEST), by_name.fit(TRAIN).predict(TEST), rtol=1e-4)


def test_optimizer_setting_is_validated():
    with pytest.raises(qk.InputError, match="schedule"):
        qk.model("ucmf", optimizer=make_scheduled_optimizer(), learning_rate=0.1)
    with pytest.raises(qk.InputError, match="use_ema"):
        qk.model("ucmf", optimizer=keras.optimizers.Adam(use_ema=True))
