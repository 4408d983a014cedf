"""A real Predictor around a network that needs no training, so that hundreds of logs can be tested quickly."""

import numpy as np

from qos_keras import Predictor, load
from qos_keras.data.fallback import compute_fallback_medians
from qos_keras.data.features import fit_feature_encoders
from qos_keras.inference.ensemble import Ensemble
from qos_keras.inference.scaling import TargetScaler
from qos_keras.monitoring.nowcast import Nowcast


class ServiceMedianNetwork:
    """Predicts each service's median. It has no embeddings, so an update must not add ids."""

    output_width = 1

    def __init__(self, observations):
        self.medians = compute_fallback_medians(observations.transpose())[1:].astype("float32")

    def __call__(self, inputs):
        return self.medians[inputs["service"], np.newaxis]


def make_predictor(log, better="lower", **read_options):
    data = load(log, attribute="tp" if better == "higher" else None, **read_options)
    observations = data.observations
    encoders = fit_feature_encoders(observations, ())
    ensemble = Ensemble([ServiceMedianNetwork(observations)], TargetScaler(), observations, encoders, None, {})
    return Predictor("service-median", {}, Nowcast.from_dataset(ensemble, data), data, data.read_options)


def get_first_choices(predictor):
    return predictor.rank(top=1).set_index("user").service
