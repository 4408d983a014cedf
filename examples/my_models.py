"""Two models of your own. From this directory:

qos evaluate simulated:60x200 --models my_models:neumf,my_models:CountryMedian,imean --reference imean
"""

import keras
import pandas as pd


def neumf(n_users: int, n_services: int, seed: int) -> keras.Model:
    """A Keras builder: uncompiled, on [user indices, service indices]. It is trained as the GCF models are."""
    user, service = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    p, q = keras.layers.Embedding(n_users, 8)(user), keras.layers.Embedding(n_services, 8)(service)
    hidden = keras.layers.Dense(32, activation="relu")(keras.layers.Concatenate()([p, q]))
    return keras.Model([user, service], keras.layers.Dense(1)(keras.layers.Concatenate()([p * q, hidden])))


class CountryMedian:
    """Any object with fit and predict: here a service's median among the users of the same country."""

    version = 1  # with a version, finished trials are reused; raise it when the model changes

    def __init__(self, n_users: int, n_services: int, seed: int) -> None:
        pass

    def fit(self, train: pd.DataFrame, validation: pd.DataFrame, users: pd.DataFrame, services: pd.DataFrame) -> None:
        self.country = users["country"]
        cells = pd.concat([train, validation]).join(self.country, on="user")
        self.local = cells.groupby(["service", "country"]).value.median()
        self.anywhere = cells.groupby("service").value.median()
        self.overall = cells.value.median()

    def predict(self, pairs: pd.DataFrame) -> pd.Series:
        local = pairs.join(self.country, on="user").join(self.local, on=["service", "country"]).value
        return local.fillna(pairs.service.map(self.anywhere)).fillna(self.overall)
