"""Keras callbacks at epoch level, and `fitted.history`."""

import keras
import numpy as np
import pandas as pd
import pytest

import qos_keras as qk

pytestmark = pytest.mark.any_backend
TRAIN, TEST = qk.split(qk.load("simulated:20x30"), 0.5)
MODEL = qk.model("ucmf", epochs=6, learning_rate=0.01)


class StopAfter(keras.callbacks.Callback):
    def __init__(self, epoch_count):
        super().__init__()
        self.epoch_count = epoch_count

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch + 1 == self.epoch_count


def assert_same_predictions(first, second):
    np.testing.assert_array_equal(first.predict(TEST), second.predict(TEST))


def test_passive_callbacks_log_the_history_and_change_nothing(tmp_path):
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", monitor="val_mae", save_best_only=True)
    fitted = MODEL.fit(TRAIN, callbacks=[keras.callbacks.CSVLogger(tmp_path / "log.csv"), checkpoint])
    history, log = fitted.history, pd.read_csv(tmp_path / "log.csv")
    assert list(history) == ["epoch", "loss", "val_mae", "learning_rate"]
    assert history.epoch.tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(log.assign(epoch=log.epoch + 1)[list(history)], history)
    assert log.val_loss.notna().all()
    assert keras.saving.load_model(tmp_path / "best.keras").count_params() == fitted.parameter_count == 500
    pd.testing.assert_frame_equal(MODEL.fit(TRAIN).history, history)
    assert_same_predictions(fitted, MODEL.fit(TRAIN, history=False))


def test_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    fitted = MODEL.fit(TRAIN, callbacks=[keras.callbacks.TensorBoard(tmp_path, histogram_freq=1)])
    for directory, tag, column in ("train", "epoch_loss", "loss"), ("validation", "epoch_mae", "val_mae"):
        tensors = events.EventAccumulator(str(tmp_path / directory)).Reload().Tensors(tag)
        values = [np.frombuffer(event.tensor_proto.tensor_content, "float32")[0] for event in tensors]
        np.testing.assert_allclose(values, fitted.history[column], rtol=1e-6)


def test_history_describes_the_kept_network():
    fitted = qk.model("ucmf", recipe="paper", max_epochs=30, patience=2, learning_rate=0.1).fit(TRAIN)
    best = fitted.history.loc[fitted.history.val_mae.idxmin()]
    assert best.epoch == fitted.settings["epochs"] == len(fitted.history) - 2
    assert best.val_mae == pytest.approx(fitted.notes["held_out_mae"])
    assert qk.model("imean").fit(TRAIN).history.empty


def test_loss_is_the_mean_over_the_cells():
    fitted = qk.model("ucmf", recipe="paper", epochs=2, loss="mae", learning_rate=1e-12).fit(TRAIN)
    np.testing.assert_allclose(fitted.history.loss, qk.score(TRAIN, fitted.predict(TRAIN))["mae"], rtol=1e-5)
    assert fitted.history.val_mae.isna().all()


@pytest.mark.parametrize(
    "model", [MODEL, pytest.param("gcf-plus[epochs=6,members=2,decay=1.0]", marks=pytest.mark.slow)]
)
def test_stop_training_applies_to_every_network(model):
    fitted = qk.model(model).fit(TRAIN, callbacks=[StopAfter(3)])
    assert len(fitted.history) == fitted.settings["epochs"] == 3
    assert_same_predictions(fitted, qk.model(model).having(epochs=3).fit(TRAIN))


@pytest.mark.slow
def test_callbacks_follow_the_selected_weight_decay():
    model, callback = qk.model("gcf-plus", epochs=6, members=2), keras.callbacks.History()
    fitted, plain = model.fit(TRAIN, callbacks=[callback]), model.fit(TRAIN)
    assert callback.history["val_mae"] == plain.history.val_mae.tolist()
    assert_same_predictions(fitted, plain)


def test_learning_rate_applies_to_every_network():
    fitted = MODEL.fit(TRAIN, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: 0.05)])
    np.testing.assert_allclose(fitted.history.learning_rate, 0.05)
    assert_same_predictions(fitted, MODEL.having(learning_rate=0.05).fit(TRAIN))


@pytest.mark.slow
def test_history_has_the_rate_of_an_optimizers_schedule():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, decay_steps=1, decay_rate=0.5)
    model = qk.model("ucmf", recipe="paper", epochs=2, batch_size=512, optimizer=keras.optimizers.SGD(schedule))
    history = model.fit(TRAIN, callbacks=[keras.callbacks.History()]).history
    np.testing.assert_allclose(history.learning_rate, [0.1, 0.05], rtol=1e-6)


def test_early_stopping_restores_the_best_epoch():
    model = MODEL.having(epochs=40, learning_rate=0.1)
    callback = keras.callbacks.EarlyStopping("val_mae", patience=2, restore_best_weights=True)
    fitted = model.fit(TRAIN, callbacks=[callback])
    assert fitted.settings["epochs"] == callback.best_epoch + 1 == len(fitted.history) - 2
    assert_same_predictions(fitted, model.having(epochs=callback.best_epoch + 1).fit(TRAIN))


def test_unsupported_callbacks_are_refused_by_name(tmp_path):
    class ZeroWeights(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.set_weights([0 * weights for weights in self.model.get_weights()])

    callbacks = {
        "TerminateOnNaN.on_batch_end": keras.callbacks.TerminateOnNaN(),
        "LambdaCallback.on_train_batch_end": keras.callbacks.LambdaCallback(on_train_batch_end=print),
        "TensorBoard.on_train_batch_begin": keras.callbacks.TensorBoard(tmp_path, update_freq="batch"),
        "ModelCheckpoint.on_train_batch_end": keras.callbacks.ModelCheckpoint(tmp_path / "a.keras", save_freq=5),
        "changed the model's weights": ZeroWeights(),
        "instances of keras.callbacks.Callback": print,
    }
    for message, callback in callbacks.items():
        with pytest.raises(qk.InputError, match=message):
            MODEL.fit(TRAIN, callbacks=[callback])
    with pytest.raises(qk.InputError, match="callbacks need a Keras model"):
        qk.model("imean").fit(TRAIN, callbacks=[StopAfter(1)])
