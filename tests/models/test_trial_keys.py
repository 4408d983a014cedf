"""A trial's key depends on every field of the trial and of its model, except presentation."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

import gcf_keras
import qos_keras as qk
from qos_keras.evaluation.trial import Trial
from qos_keras.models.base import Model
from qos_keras.models.precomputed import PrecomputedModel
from qos_keras.models.registry import MODELS
from qos_keras.splitting.protocols import Split, summarize_dataset

PRESENTATION_FIELDS = {"title", "summary", "hidden_overrides"}


def build_network(n_users, n_services, seed, width=4):
    raise AssertionError("Computing a key must not call the factory.")


ALL_MODELS = [
    *MODELS.values(),
    qk.model(build_network),
    PrecomputedModel(name="outside", title="Outside", predictions=np.ones(3)),
]
TRIAL = Trial(summarize_dataset(qk.load("simulated:20x30")), Split("paper", 0.5, 0), MODELS["nlmf"])


def change_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float | np.ndarray):
        return value + 1
    if isinstance(value, str):
        return value + "x"
    if isinstance(value, Mapping):
        return {**value, "latent": MODELS["ucmf"].build}
    if isinstance(value, tuple):
        return (*value, "x")
    if isinstance(value, Model):
        return replace(value, sums_loss=not value.sums_loss)
    if is_dataclass(value):
        name = fields(value)[0].name
        return replace(value, **{name: change_value(getattr(value, name))})
    return change_value


@pytest.mark.parametrize("model", ALL_MODELS, ids=repr)
def test_every_model_field_changes_the_key_except_presentation(model):
    original_key = replace(TRIAL, model=model).key
    for field in fields(model):
        value = {"size": 1} if field.name == "throughput" else change_value(getattr(model, field.name))
        changed = replace(model, **{field.name: value})
        if field.name == "throughput":
            changed = replace(changed, overrides={"size": 2})
            original = replace(model, overrides={"size": 2})
            assert replace(TRIAL, model=changed).key != replace(TRIAL, model=original).key
        else:
            is_same_key = replace(TRIAL, model=changed).key == original_key
            assert is_same_key == (field.name in PRESENTATION_FIELDS), field.name


def test_every_trial_field_but_the_scoring_options_changes_the_key():
    values = {
        "data": replace(TRIAL.data, fingerprint="other"),
        "split": Split("paper", 0.5, 1),
        "array_hooks": (MODELS["umean"].method,),
    }
    for field in fields(TRIAL):
        value = values.get(field.name) or change_value(getattr(TRIAL, field.name))
        is_same_key = replace(TRIAL, **{field.name: value}).key == TRIAL.key
        assert is_same_key == (field.name in ("returns_predictions", "outlier_fraction")), field.name


def test_label_distinguishes_protocols():
    labels = {replace(TRIAL, split=Split(protocol, 0.5, 0)).label for protocol in ("cold-users", "cold-services")}
    assert len(labels) == 2


def test_cost_of_a_factory_does_not_depend_on_its_name():
    named_like_catalog, other = (replace(TRIAL, model=qk.model(factory)) for factory in (gcf_keras.nlmf, build_network))
    assert named_like_catalog.cost == other.cost > 0
