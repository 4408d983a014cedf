"""`Predictor`: fit, predict, rank, update, save and load, on the caller's own ids."""

import logging
import math
from collections.abc import Iterable, Iterator, KeysView, Sequence, Set
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.features import SIDES
from ..data.ids import encode_required_ids, format_id, format_sample
from ..data.limits import MAX_ROWS, check_limit
from ..datasets import sources
from ..errors import InputError, format_option
from ..inference.export import export_ensemble
from ..io.atomic import write_atomically
from ..io.direction import find_undirected_name
from ..io.formats import Tabular
from ..io.locking import FileVersion, get_file_version, lock_file
from ..io.queries import read_contexts, read_pairs, read_services
from ..models import registry
from ..models.fitted import FittedModel
from ..models.notation import to_json_value
from ..monitoring.merging import add_ids
from ..monitoring.nowcast import Nowcast
from ..options import Better, PairKeywords, ReadKeywords, ReadOptions, TableKeywords, check_choice, parse_fractions
from .description import describe_model
from .embeddings import extract_embeddings
from .events import Event
from .fold_in import extend_embeddings
from .forgetting import delete_ids
from .ranking import Ranker, add_known_flags
from .serialization import histories
from .serialization.archive import Archive, append_archive, read_archive
from .serialization.ensembles import deserialize_ensemble, serialize_ensemble, write_graph
from .updating import apply_update

if TYPE_CHECKING:
    import keras
    from matplotlib.axes import Axes

log = logging.getLogger(__name__)


class Predictor:
    """A trained model with its ids and measurements. Create one with `Predictor.fit` or `Predictor.load`.

    Only `fit`, the first `save` and `to_keras` import Keras, unless the NumPy runtime lacks a custom model's layers.

    Attributes:
        model: The model's name.
        settings: Its resolved hyperparameters.
        better: Which values rank first, "lower" or "higher".
        events: What the last `update` of this object changed, as `qos update --events` writes it.
    """

    def __init__(
        self,
        model: str,
        settings: dict[str, Any],
        nowcast: Nowcast,
        data: Dataset,
        read_options: ReadOptions | None = None,
    ) -> None:
        self.model, self.settings = model, settings
        self.better: Better = "higher" if nowcast.is_higher_better else "lower"
        self._nowcast, self._data = nowcast, replace(data, probes=None)
        self.events: list[Event] = []
        self._read_options = read_options or ReadOptions()
        self._file_versions: dict[Path, FileVersion | None] = {}  # of the file that this model was loaded from

    @classmethod
    def fit(
        cls,
        data: sources.Data,
        *,
        model: registry.ModelLike = "gcf-plus",
        better: Better | None = None,
        epochs: int | None = None,
        seed: int = 0,
        users: Tabular | None = None,
        services: Tabular | None = None,
        **options: Unpack[ReadKeywords],
    ) -> Self:
        """Train a model on measurements.

        Args:
            data: Anything that `qos_keras.load` reads or returns.
            model: A Keras model of the catalog, by name or from `qos_keras.model`, or a custom builder. One
                that could not be saved is rejected before it trains.
            better: Which values rank first. Required unless `attribute` or the value's name implies it.
            epochs: Train exactly this many epochs. By default, validation selects the number.
            seed: Seeds the validation split, the initial weights and the shuffling.
            users: A table of user ids and their context.
            services: A table of service ids and their context.
            **options: The reading options of `qos_keras.load`.

        Returns:
            The trained predictor.

        Example:
            predictor = Predictor.fit("probes.csv", users="clients.csv", timeout=5000)
        """
        read_options = ReadOptions.from_keywords(options)
        check_choice("better", better or "lower", Better)
        if epochs is not None:
            _check_integer("epochs", epochs, minimum=1)
        _check_integer("seed", seed, minimum=0)
        estimator = replace(registry.model(model), must_save=True).apply_defaults("adaptive", epochs)
        if not estimator.is_network:
            networks = ", ".join(name for name, entry in registry.MODELS.items() if entry.is_network)
            raise InputError(
                f"Only `evaluate` runs a baseline or a class. The Keras models are: {networks}. "
                f"Received: {format_option('model', estimator.name)}."
            )
        dataset = sources.load(data, read_options, users, services, better=better)
        if better is None and (value_name := find_undirected_name(dataset)):
            raise InputError(
                f"The name {value_name!r} does not say whether lower or higher values should rank first. Pass "
                f"{format_option('better', 'lower')} or {format_option('better', 'higher')}."
            )
        if not len(dataset):
            raise InputError("There is nothing to train on: no probe has a value.")
        if (users is not None or services is not None) and not estimator.settings.get("context"):
            log.warning("%s uses ids alone and no context; gcf-plus uses both.", estimator.name)
        predictor = cls.from_fitted(estimator.name, estimator.fit(dataset, seed, history=False), dataset, better)
        if predictor.better == "lower":
            source = f", estimated from the data. Pass {format_option('timeout')} to set it"
            log.info(
                "In rankings, a failed call costs %.4g%s.", predictor.failure_cost, "" if dataset.timeout else source
            )
        return predictor

    @classmethod
    def from_fitted(cls, model: str, fitted: FittedModel, data: Dataset, better: Better | None = None) -> Self:
        """Wrap a Keras model that is already fitted.

        Args:
            model: The name to store.
            fitted: The result of the model's `fit`.
            data: The training set.
            better: Which values rank first. The default is `data.better`.

        Returns:
            A predictor that shares the networks of `fitted`.

        Example:
            predictor = Predictor.from_fitted("efm", qos_keras.model("efm").fit(train), train)
        """
        if fitted.ensemble is None:
            raise InputError(
                f"A Predictor needs a Keras model that predicts current values. Received: model={model!r}."
            )
        settings = fitted.settings
        if "search" in fitted.notes:
            settings = settings | {"search": fitted.notes["search"]}
        nowcast, is_reversed = fitted.predictor, better not in (None, data.better)
        ranked_data = replace(data, attribute="tp" if better == "higher" else "rt") if is_reversed else data
        if not isinstance(nowcast, Nowcast):
            nowcast = Nowcast.from_dataset(fitted.ensemble, ranked_data)
        elif is_reversed:
            networks = nowcast.history_ensemble
            nowcast = replace(Nowcast.from_dataset(fitted.ensemble, ranked_data, None, True), history_ensemble=networks)
        return cls(model, to_json_value(settings), nowcast, data, data.read_options)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a saved model.

        Args:
            path: A `.keras` file that `save` wrote, in this release or an earlier one.

        Returns:
            The predictor.

        Raises:
            InputError: If the file is missing, damaged, not written by `save`, or of a newer format.

        Example:
            predictor = Predictor.load("model.keras")
        """
        path = Path(path)
        version = get_file_version(path)  # before reading, so that a concurrent write counts as a change
        archive = read_archive(path)
        _check_suffix(path)
        nowcast = histories.deserialize_nowcast(path, archive, deserialize_ensemble(path, archive))
        predictor = cls(archive.model, archive.settings, nowcast, archive.data, archive.read_options)
        predictor._file_versions[path.resolve()] = version
        return predictor

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which stock Keras can run. It holds the ids, their context and the measurements.

        Args:
            path: A file name that ends in `.keras`. An existing file is replaced atomically.

        Raises:
            InputError: If the model was loaded from `path`, and another writer has changed that file since.

        Example:
            predictor.save("model.keras")
        """
        path = Path(path)
        _check_suffix(path)
        expected_version = self._file_versions.get(path.resolve())
        with lock_file(path) if expected_version else nullcontext():
            if expected_version and get_file_version(path) not in (expected_version, None):
                raise InputError(
                    f"{path} has changed since it was loaded. Load and update it again, or save elsewhere."
                )
            description, members = histories.serialize_nowcast(self._nowcast, self._data)
            description |= serialize_ensemble(self._nowcast.ensemble)
            archive = Archive(
                self.model, self.settings, self.better, self._read_options, self._data, description, members
            )
            with write_atomically(path) as temporary_path:
                write_graph(self._nowcast.ensemble, self._nowcast.compute_adjustments(), temporary_path)
                append_archive(temporary_path, archive)
                version = get_file_version(temporary_path)  # after the rename, another writer may replace it
        if expected_version:
            self._file_versions[path.resolve()] = version

    def to_keras(self) -> keras.Model:
        """Export the networks as a plain Keras model, which holds no ids or measurements.

        It predicts each pair's usual value. Unlike `predict` and the file that `save` writes, it does not follow the
        pair's recent probes.

        Returns:
            An uncompiled Functional model with its own weights. It maps `[user, service]`, which are indices into
            `user_ids` and `service_ids`, to a column of values in the data's unit.

        Example:
            user, service = predictor.user_ids.get_indexer(["node-07"]), predictor.service_ids.get_indexer(["api-01"])
            predictor.to_keras().predict([user, service])
        """
        return export_ensemble(self._nowcast.ensemble)

    @property
    def user_ids(self) -> pd.Index:
        """The user ids, in the order of their indices."""
        return self._data.observations.users.index

    @property
    def service_ids(self) -> pd.Index:
        """The service ids, in the order of their indices."""
        return self._data.observations.services.index

    @property
    def failure_cost(self) -> float:
        """The value that `rank` assigns to a failed call."""
        return self._nowcast.failure_cost

    @property
    def held_out(self) -> dict[str, float]:
        """The validation MAE of the model and of two medians. Empty if there was no validation set."""
        notes = self._nowcast.ensemble.notes
        return {name: value for name, value in notes.items() if name.endswith(("_mae", "_cells"))}

    def embeddings(self, side: Literal["user", "service"]) -> pd.DataFrame:
        """Return the latent vector of each measured id.

        Args:
            side: "user" or "service".

        Returns:
            A table indexed by id. The vectors of an ensemble's networks are concatenated.

        Example:
            vector = predictor.embeddings("service").loc["api-01"]
        """
        check_choice("side", side, Literal["user", "service"])
        side_index, ensemble, observations = SIDES.index(side), self._nowcast.ensemble, self._data.observations
        indices = np.flatnonzero(ensemble.measured_ids[side_index][1:])
        vectors = np.hstack([extract_embeddings(network, side_index, indices) for network in ensemble.members])
        id_table = observations.users if side == "user" else observations.services
        return pd.DataFrame(vectors, id_table.index[indices].rename(side))

    def predict(
        self,
        pairs: Tabular,
        *,
        quantiles: str | Sequence[float] = (),
        users: Tabular | None = None,
        services: Tabular | None = None,
        **options: Unpack[PairKeywords],
    ) -> pd.DataFrame:
        """Predict the current value of each pair.

        Args:
            pairs: A table or a file with a user and a service in each row.
            quantiles: Quantiles of GCF+'s distribution to add: `[0.95]` gives the column `q0.95`.
            users: Context for new users. It is not stored.
            services: Context for new services. It is not stored.
            **options: `columns`, `encoding`, `delimiter` and `no_header`, as for `qos_keras.load`.

        Returns:
            A row for each pair, in order, with `user`, `service`, `prediction`, `known_user` and `known_service`.
            GCF+ adds `lower`, `upper` and `mean`.

        Example:
            predictor.predict(pd.DataFrame({"user": ["node-07"], "service": ["api-01"]}), quantiles=[0.99])
        """
        read_options = ReadOptions.from_keywords(options, PairKeywords)
        levels = self._parse_quantiles(quantiles)
        table = read_pairs(pairs, self._data, read_options)
        data, nowcast = self._add_context(users, services, read_options)
        ids, indices = {}, []
        for side, id_table in ("user", data.observations.users), ("service", data.observations.services):
            codes, distinct_ids = encode_required_ids(table[side], side, id_table.index)
            ids[side] = distinct_ids[codes]
            indices.append(id_table.index.get_indexer(distinct_ids)[codes])
        user, service = indices
        columns = add_known_flags(nowcast.predict(user, service, levels), nowcast, user, service)
        return pd.DataFrame(ids | columns, table.index if isinstance(pairs, pd.DataFrame) else None)

    def rank(
        self,
        user: object = None,
        *,
        among: Tabular | Iterable[object] | None = None,
        top: int | None = None,
        slo: float | None = None,
        quantiles: str | Sequence[float] = (),
        users: Tabular | None = None,
        services: Tabular | None = None,
        **options: Unpack[TableKeywords],
    ) -> pd.DataFrame:
        """Rank services for each user by the expected cost of a call now.

        Args:
            user: A user id, or any iterable of them. A set is sorted. The default is every user.
            among: The candidate services, as any iterable of ids, a table or a file. The default is every service.
            top: How many services to keep for each user. The default is all.
            slo: Rank by the new column `slo_probability`: the probability that a call succeeds with a value of at most
                this, or of at least this if higher is better.
            quantiles: Quantiles of GCF+'s distribution to add, as for `predict`.
            users: Context for new users. It is not stored.
            services: Context for new services. It is not stored.
            **options: `encoding`, `delimiter` and `no_header`, as for `qos_keras.load`.

        Returns:
            A row for each user and service, with each user's best service first.

        Example:
            best = predictor.rank("node-07", among={"api-01", "api-02"}, top=1)
        """
        chunks, row_count = [], 0
        for chunk in self.rank_in_chunks(
            user, among=among, top=top, slo=slo, quantiles=quantiles, users=users, services=services, **options
        ):
            chunks.append(chunk)
            row_count += len(chunk)
            check_limit(row_count, MAX_ROWS, "rows for one DataFrame (use top, or rank_in_chunks)")
        return pd.concat(chunks, ignore_index=True)

    def rank_in_chunks(
        self,
        user: object = None,
        *,
        among: Tabular | Iterable[object] | None = None,
        top: int | None = None,
        slo: float | None = None,
        quantiles: str | Sequence[float] = (),
        users: Tabular | None = None,
        services: Tabular | None = None,
        **options: Unpack[TableKeywords],
    ) -> Iterator[pd.DataFrame]:
        """Rank as `rank` does, in bounded memory.

        Args:
            user, among, top, slo, quantiles, users, services, **options: As for `rank`.

        Returns:
            An iterator of tables, each with the rankings of some users.

        Example:
            for chunk in predictor.rank_in_chunks(top=10):
                chunk.to_sql("rankings", connection, if_exists="append")
        """
        if top is not None:
            _check_integer("top", top, minimum=1)
        if slo is not None and not (isinstance(slo, Real) and 0 < slo < math.inf):
            raise InputError(
                f"{format_option('slo')} must be a positive number. Received: {format_option('slo', slo)}."
            )
        levels = self._parse_quantiles(quantiles)
        ranker, user_ids, service_ids = self._prepare_ranking(user, among, users, services, options)
        return ranker.rank_in_chunks(user_ids, service_ids, top, slo, levels)

    def suggest(
        self,
        user: object = None,
        *,
        per_user: int = 2,
        among: Tabular | Iterable[object] | None = None,
        users: Tabular | None = None,
        services: Tabular | None = None,
        **options: Unpack[TableKeywords],
    ) -> pd.DataFrame:
        """Select the pairs to probe next: for each user, the unprobed or stale services that could turn out best.

        Args:
            per_user: The maximum number of pairs for each user.
            user, among, users, services, **options: As for `rank`.

        Returns:
            A row for each suggested pair. It is empty if every pair has been probed lately or has a failing service.

        Example:
            pairs = predictor.suggest(["node-07", "node-08"], per_user=3)
        """
        _check_integer("per_user", per_user, minimum=1)
        ranker, user_ids, service_ids = self._prepare_ranking(user, among, users, services, options)
        pairs = pd.concat(ranker.suggest_in_chunks(user_ids, service_ids, per_user), ignore_index=True)
        if pairs.empty:
            log.info("There is nothing to suggest: each pair has been probed lately, or its service is failing.")
        return pairs

    def update(
        self,
        data: sources.Data,
        *,
        users: Tabular | None = None,
        services: Tabular | None = None,
        same_unit: bool = False,
        **options: Unpack[ReadKeywords],
    ) -> Self:
        """Add later measurements in place. `predict` and `rank` follow them, and only new ids' rows are trained.

        Args:
            data: Anything that `qos_keras.load` reads or returns.
            users: A table of user ids and their context.
            services: A table of service ids and their context.
            same_unit: Accept values that appear to be in another unit, which are otherwise rejected.
            **options: The reading options of `qos_keras.load`. The defaults are those of the fit.

        Returns:
            This predictor.

        Example:
            Predictor.load("model.keras").update("today.csv").save("model.keras")
        """
        read_options, stored_options = ReadOptions.from_keywords(options), self._read_options
        timeout = read_options.timeout or (isinstance(data, Dataset) and data.timeout)
        if self.better == "higher" and timeout:
            raise InputError(
                "This model ranks higher values first, so a time-out would fail its best probes. "
                f"Received: {format_option('timeout', timeout)}."
            )
        is_throughput = self._data.attribute == "tp" or (self._data.attribute == "value" and self.better == "higher")
        attribute = read_options.attribute or (data.attribute if isinstance(data, Dataset) else "value")
        if attribute not in ("value", "tp" if is_throughput else "rt"):
            raise InputError(
                f"This model holds {'throughput' if is_throughput else 'response times'}. Fit another for these. "
                f"Received: {format_option('attribute', attribute)}."
            )
        if not isinstance(data, Dataset):
            # Without an attribute, the reader rejects a file or column whose name says that it holds throughput.
            is_unchecked = attribute == self._data.attribute == "value" and not is_throughput
            read_options = replace(
                read_options,
                attribute=None if is_unchecked else "tp" if is_throughput else "rt",
                repeats=read_options.repeats or stored_options.repeats,
                zeros=read_options.zeros or stored_options.zeros,
            )
        batch = sources.load(data, read_options, users, services, stored_options)
        self._data, self._nowcast, self.events = apply_update(
            self._data, self._nowcast, batch, self.settings.get("loss"), same_unit
        )
        # A model that was fitted without time gets its time column from the first update that has one.
        time_options = batch.read_options if batch.read_options and batch.has_time else stored_options
        self._read_options = replace(
            stored_options,
            time=time_options.time,
            time_format=time_options.time_format,
            zeros=read_options.zeros or stored_options.zeros,
            timeout=batch.timeout or stored_options.timeout,
        )
        return self

    def forget(self, *, users: object = (), services: object = ()) -> Self:
        """Delete users and services in place, with their context, measurements and embedding rows.

        The weights that all ids share were trained on those measurements too. Only a new fit removes that influence.

        Args:
            users: A user id, or any iterable of them.
            services: A service id, or any iterable of them.

        Returns:
            This predictor.

        Raises:
            InputError: If an id is unknown, or no measurement would be left.

        Example:
            Predictor.load("model.keras").forget(users=["node-07"]).save("model.keras")
        """
        indices = []
        for side, requested, known_ids in ("user", users, self.user_ids), ("service", services, self.service_ids):
            ids = _parse_ids(requested, side, known_ids)
            if len(unknown_ids := ids.difference(known_ids)):
                raise InputError(f"The model has no {side} {format_sample(unknown_ids, 3)}. Nothing was deleted.")
            indices.append(known_ids.get_indexer(ids))
        self._data, self._nowcast = delete_ids(self._data, self._nowcast, *indices)
        if self._read_options.user_id not in self.user_ids:
            self._read_options = replace(self._read_options, user_id=None)
        self.events = []
        return self

    def describe(self) -> dict[str, Any]:
        """Summarize the model, as `qos info` does.

        Returns:
            JSON values under the keys `model`, `better`, `failure_cost`, `settings`, `data`, `age`, `incidents` and
            `errors`.

        Example:
            if predictor.describe()["errors"]["needs_refit"]:
                predictor = Predictor.fit("all-probes.csv")
        """
        summary = {"model": self.model, "better": self.better, "failure_cost": self.failure_cost}
        return summary | {"settings": dict(self.settings)} | describe_model(self._data, self._nowcast)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the cost of each pair, with the measured pairs and those that are down marked.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure's.

        Returns:
            The axes.

        Example:
            predictor.plot().figure.savefig("costs.png")
        """
        from .cost_plot import plot_costs  # Matplotlib is slow to import

        return plot_costs(self.rank_in_chunks(), self.user_ids, self.service_ids, self.better == "higher", ax)

    def _parse_quantiles(self, quantiles: str | Sequence[float]) -> Sequence[float]:
        levels = parse_fractions("quantiles", quantiles)
        if levels and not self._nowcast.ensemble.is_mixture:
            raise InputError(
                "Quantiles need a predictive distribution, which this model lacks. Fit gcf-plus again for one. "
                f"Received: {format_option('quantiles', quantiles)}."
            )
        return levels

    def _prepare_ranking(
        self, user: object, among: Any, users: Tabular | None, services: Tabular | None, options: TableKeywords
    ) -> tuple[Ranker, pd.Index, pd.Index | None]:
        """Resolve the arguments of `rank` to a ranker, the user ids, and the candidates or None for all."""
        read_options = ReadOptions.from_keywords(options, TableKeywords)
        data, nowcast = self._add_context(users, services, read_options)
        user_ids, service_ids = data.users.index, None
        if user is not None:
            user_ids = _parse_ids(user, "user", user_ids)
            _warn_of_unknown_ids(user_ids, self.user_ids, "user")
        if among is not None:
            candidates = read_services(_sort_if_unordered(among), self._data, read_options)
            service_ids = encode_required_ids(candidates, "service", data.services.index)[1]
            _warn_of_unknown_ids(service_ids, self.service_ids, "service")
        if user_ids.empty or (service_ids is not None and service_ids.empty):
            raise InputError("There is no service to rank, or no user to rank for.")
        return Ranker(data, nowcast), user_ids, service_ids

    def _add_context(
        self, users: Tabular | None, services: Tabular | None, read_options: ReadOptions
    ) -> tuple[Dataset, Nowcast]:
        """Return the data and the nowcast, extended by the ids in the context tables. The predictor is unchanged."""
        if users is None and services is None:
            return self._data, self._nowcast
        contexts = read_contexts(self._data, users, services, read_options)
        for side, encoder in zip(("users", "services"), self._nowcast.ensemble.encoders, strict=True):
            fields = encoder.field_names
            if side in contexts and set(fields).isdisjoint(contexts[side].columns):
                remedy = f"its fields are {', '.join(fields)}" if fields else "fit gcf-plus with such a table first"
                raise InputError(f"The model cannot use this context for {side}: {remedy}.")
        observations = self._data.observations
        data = add_ids(
            self._data,
            contexts.get("users", observations.users[:0]),
            contexts.get("services", observations.services[:0]),
        )
        return data, replace(self._nowcast, ensemble=extend_embeddings(self._nowcast.ensemble, data.observations))


def _parse_ids(ids: Any, side: str, known_ids: pd.Index) -> pd.Index:
    """Convert one id, or any iterable of them, to distinct ids that are spelled as in `known_ids`."""
    requested = list(_sort_if_unordered(ids)) if pd.api.types.is_list_like(ids) else [ids]
    return encode_required_ids(pd.Series(requested, dtype=object), side, known_ids)[1]


def _sort_if_unordered(ids: Any) -> Any:
    """Sort a set of ids, whose iteration order differs between processes. Return any other value unchanged."""
    return sorted(ids, key=format_id) if isinstance(ids, Set) and not isinstance(ids, KeysView) else ids


def _warn_of_unknown_ids(ids: pd.Index, known_ids: pd.Index, side: str) -> None:
    unknown_ids = ids[known_ids.get_indexer(ids) < 0]
    if len(unknown_ids):
        log.warning("The model has no measurement of the %s %s.", side, format_sample(unknown_ids, 3))


def _check_integer(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, Integral) or value < minimum:
        raise InputError(
            f"{format_option(name)} must be an integer of at least {minimum}. Received: {format_option(name, value)}."
        )


def _check_suffix(path: Path) -> None:
    if path.suffix != ".keras":
        raise InputError(f"A model's file name must end in .keras. Received: {path}.")
