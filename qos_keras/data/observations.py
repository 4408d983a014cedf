"""One value for each measured (user, service) pair."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .ids import encode_required_ids


@dataclass(frozen=True, eq=False)
class Observations:
    """A sparse user x service matrix in coordinate form.

    Attributes:
        user: Each pair's row index in `users`.
        service: Each pair's row index in `services`.
        value: Each pair's value. It is NaN only in `Dataset.pairs`, for a pair whose probes all failed.
        users: The users' context, indexed by id. Ids and context are text.
        services: The services' context, indexed by id.
        probe_count: The number of probes of each pair, or None if each value is one successful measurement.
        failure_count: The number of failed probes of each pair, or None like `probe_count`.
        auxiliary: At most one further attribute, by name: each pair's value, or NaN. A test set never has one.
    """

    user: np.ndarray
    service: np.ndarray
    value: np.ndarray
    users: pd.DataFrame
    services: pd.DataFrame
    probe_count: np.ndarray | None = None
    failure_count: np.ndarray | None = None
    auxiliary: Mapping[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    @classmethod
    def from_matrix(
        cls, matrix: np.ndarray, users: pd.DataFrame | None = None, services: pd.DataFrame | None = None
    ) -> Observations:
        """Collect the positive cells of `matrix`, in row-major order. The ids default to row and column numbers.

        >>> len(Observations.from_matrix(np.array([[0.3, -1], [0.5, 2.0]])))
        3
        """
        user, service = np.nonzero(matrix > 0)
        return cls(
            user.astype("int32"),
            service.astype("int32"),
            matrix[user, service].astype("float64"),
            make_id_table(len(matrix)) if users is None else users,
            make_id_table(matrix.shape[1]) if services is None else services,
        )

    @classmethod
    def from_count_frame(cls, frame: pd.DataFrame, users: pd.DataFrame, services: pd.DataFrame) -> Observations:
        """Invert `to_count_frame`, given the id tables that the indices refer to."""
        user, service, value = (frame[name].to_numpy() for name in ("user", "service", "value"))
        return cls(user, service, value, users, services, frame["probes"].to_numpy(), frame["failures"].to_numpy())

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: np.ndarray | slice) -> Observations:
        """Select pairs. The result has no probe counts."""
        auxiliary = {name: values[rows] for name, values in self.auxiliary.items()}
        return Observations(
            self.user[rows], self.service[rows], self.value[rows], self.users, self.services, auxiliary=auxiliary
        )

    def drop_auxiliary(self) -> Observations:
        """Return the pairs without the auxiliary attribute."""
        return replace(self, auxiliary={})

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of services."""
        return len(self.users), len(self.services)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """The network inputs, by name."""
        return {"user": self.user, "service": self.service}

    def transpose(self) -> Observations:
        """Swap users and services, so that code for one side serves both."""
        return replace(self, user=self.service, service=self.user, users=self.services, services=self.users)

    def to_index_frame(self) -> pd.DataFrame:
        """Return the columns `user`, `service`, `value` and any auxiliary one, with row indices instead of ids."""
        return pd.DataFrame({"user": self.user, "service": self.service, "value": self.value, **self.auxiliary})

    def to_count_frame(self) -> pd.DataFrame:
        """Return the columns `user` and `service` as indices, and `value`, `probes` and `failures`."""
        frame = self.drop_auxiliary().to_index_frame()
        if self.probe_count is None:
            return frame.assign(probes=1, failures=0)
        return frame.assign(probes=self.probe_count, failures=self.failure_count)

    def to_frame(self) -> pd.DataFrame:
        """Return the columns `user`, `service`, `value` and any auxiliary one, with ids."""
        return self.to_index_frame().assign(user=self.users.index[self.user], service=self.services.index[self.service])

    def get_indices(self, pairs: Observations | pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Look up the ids of `pairs` in `users` and `services`. An unknown id gets the index -1."""
        if isinstance(pairs, Observations):
            user_codes, user_ids = pairs.user, pairs.users.index
            service_codes, service_ids = pairs.service, pairs.services.index
        elif isinstance(pairs, pd.DataFrame) and {"user", "service"} <= set(pairs.columns):
            user_codes, user_ids = encode_required_ids(pairs.user, "user", self.users.index)
            service_codes, service_ids = encode_required_ids(pairs.service, "service", self.services.index)
        else:
            received = f"the columns {list(pairs)}" if isinstance(pairs, pd.DataFrame) else type(pairs).__name__
            raise InputError(
                f"pairs must be a dataset, or a DataFrame with the columns user and service. Received: {received}."
            )
        user = self.users.index.get_indexer(user_ids).astype("int32")[user_codes]
        service = self.services.index.get_indexer(service_ids).astype("int32")[service_codes]
        return user, service

    def look_up(self, column: np.ndarray, pairs: Observations) -> np.ndarray:
        """Return the element of `column`, which has one for each of these pairs, for each of `pairs`, or else NaN."""
        user, service = self.get_indices(pairs)
        queries = np.where((user < 0) | (service < 0), -1, encode_pairs(user, service, len(self.services)))
        rows = pd.Index(encode_pairs(self.user, self.service, len(self.services))).get_indexer(pd.Index(queries))
        return np.append(column, np.nan)[rows]

    def compute_user_medians(self) -> np.ndarray:
        """Compute each user's median value, or NaN for a user without values."""
        return pd.Series(self.value).groupby(self.user).median().reindex(range(len(self.users))).to_numpy()


def make_id_table(count: int) -> pd.DataFrame:
    """Make a table of `count` ids without context: "0", "1", ..."""
    return pd.DataFrame(index=pd.Index(np.arange(count).astype(str)))


def encode_pairs(user: np.ndarray, service: np.ndarray, service_count: int) -> np.ndarray:
    """Compute each pair's row-major index in a matrix with `service_count` columns."""
    key = np.multiply(user, service_count, dtype="int64")
    key += service
    return key
