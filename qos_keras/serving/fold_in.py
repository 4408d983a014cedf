"""Fold-in: adding and training the embedding rows of new ids, with all other weights frozen."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..data.fallback import mark_measured_ids
from ..data.features import SIDES
from ..data.observations import Observations
from ..errors import InputError
from ..inference.divergence import check_finite
from ..inference.ensemble import Ensemble
from ..inference.network import Network
from ..inference.parallel import map_threads
from ..inference.schedules import compute_rate_schedule

_LEARNING_RATE, _BATCH_SIZE = 0.1, 512
_MIN_STEPS, _TARGET_EPOCHS, _STEP_BUDGET = 150, 20, 1000  # the budget lowers the epoch count on large updates
_LOSS_SAMPLE_SIZE = 20_000  # pairs of known ids on which the mean loss is estimated

# Each loss and its derivative, as functions of the error.
_LOSSES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]] = {
    "mae": (np.abs, np.sign),
    "mse": (np.square, lambda error: 2 * error),
    "huber": (
        lambda error: np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5),
        lambda error: np.clip(error, -1, 1),
    ),
}


def extend_embeddings(ensemble: Ensemble, observations: Observations) -> Ensemble:
    """Extend the tables to the ids of `observations`.

    An id that had no measurement gets the mean row, or its encoded context in a fixed table of context features.
    """
    old_contexts = ensemble.observations.users, ensemble.observations.services
    new_contexts = observations.users, observations.services
    replacements: list[dict[str, np.ndarray]] = [{} for _ in ensemble.members]
    for side, is_measured in enumerate(mark_measured_ids(observations)):
        old_context, new_context, was_measured = old_contexts[side], new_contexts[side], ensemble.measured_ids[side]
        if old_context.equals(new_context) and np.array_equal(was_measured, is_measured):
            continue
        kept_indices, encoder = np.flatnonzero(was_measured[1:]), ensemble.encoders[side]
        encodings = list(zip(encoder.encode_tables(old_context), encoder.encode_tables(new_context), strict=True))
        for network, tables in zip(ensemble.members, replacements, strict=True):
            for name in get_id_table_names(network, side, len(old_context)):
                rows, is_trainable = network.get_table(name)
                if not is_trainable and (matches := [new for old, new in encodings if np.array_equal(old, rows)]):
                    tables[name] = matches[0]
                else:
                    tables[name] = np.tile(rows[kept_indices].mean(axis=0), (len(new_context), 1))
                    tables[name][kept_indices] = rows[kept_indices]
    networks = [
        network.replace_tables(tables) if tables else network
        for network, tables in zip(ensemble.members, replacements, strict=True)
    ]
    return replace(ensemble, members=networks, observations=observations, stored_tables=None)


def fit_new_embeddings(
    ensemble: Ensemble, train: Observations, known_masks: list[np.ndarray], loss: object, seed: int
) -> Ensemble:
    """Fit the rows of new ids on each network's first output column, and return the updated ensemble.

    A row is the MAP estimate under a Gaussian prior with the known rows' mean and covariance. Its previous value is
    ignored.

    Args:
        ensemble: A model whose tables have a row for every id.
        train: The pairs that involve a new id.
        known_masks: For users and for services, True for each id whose row is frozen.
        loss: The model's `loss` setting. A custom loss is replaced by "mae".
        seed: Seeds the sampling and the shuffling.
    """
    rng, observations = np.random.default_rng(seed), ensemble.observations
    compute_loss, compute_derivative = _LOSSES.get(str(loss), _LOSSES["mae"])
    known_pairs = np.flatnonzero(known_masks[0][observations.user] & known_masks[1][observations.service])
    if not len(known_pairs):
        known_pairs = np.arange(len(observations))
    sample = observations[rng.choice(known_pairs, min(_LOSS_SAMPLE_SIZE, len(known_pairs)), replace=False)]
    errors = ensemble.members[0](sample.inputs)[:, 0] - ensemble.scaler.transform(sample.value)
    prior_weight = float(compute_loss(errors).mean()) / len(train)
    targets = ensemble.scaler.transform(train.value)
    new_indices = [
        np.flatnonzero((np.bincount(indices, minlength=len(is_known)) > 0) & ~is_known)
        for indices, is_known in zip((train.user, train.service), known_masks, strict=True)
    ]
    # Each step updates every new row, so a fixed batch size would make the cost quadratic in their number.
    batch_size = max(_BATCH_SIZE, sum(map(len, new_indices)))

    def fit_network(network: Network, rng: np.random.Generator) -> Network:
        tables = {
            name: _NewRows(network.get_table(name).rows, new_indices[side], known_masks[side], indices)
            for side, indices in enumerate((train.user, train.service))
            for name in network.get_table_names(side)
            if network.get_table(name).trainable and len(new_indices[side])
        }
        if not tables:
            return network
        network = network.replace_tables({name: rows.build_table() for name, rows in tables.items()})
        for step, (batch, learning_rate) in enumerate(_iterate_batches(len(train), batch_size, rng), 1):
            inputs = {name: column[batch] for name, column in train.inputs.items()}
            offsets = {name: rows.compute_offsets(batch) for name, rows in tables.items()}
            outputs, backward = network.compute_vjp(inputs, offsets)
            for name, gradients in backward(compute_derivative(outputs - targets[batch]) / len(batch)).items():
                tables[name].apply_gradients(batch, gradients, prior_weight, learning_rate, step)
        return network.replace_tables({name: check_finite(rows.build_table()) for name, rows in tables.items()})

    tasks = list(zip(ensemble.members, rng.spawn(len(ensemble.members)), strict=True))
    return replace(ensemble, members=map_threads(lambda task: fit_network(*task), tasks, len(train) >= _BATCH_SIZE))


def get_id_table_names(network: Network, side: int, id_count: int) -> list[str]:
    """Get the names of a side's tables. Raise `InputError` unless its input feeds only tables with a row per id."""
    names = network.get_table_names(side)
    has_all_rows = all(len(network.get_table(name).rows) >= id_count for name in names)
    if not (names and has_all_rows and network.is_lookup_only(side)):
        raise InputError(
            f"This model cannot take new ids or delete any, as its {SIDES[side]} input does not go straight into "
            "Embedding layers with a row for each. Fit it again on all measurements."
        )
    return names


def _iterate_batches(pair_count: int, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each step's pair indices and learning rate."""
    steps = math.ceil(pair_count / batch_size)
    epochs = max(math.ceil(_MIN_STEPS / steps), min(_TARGET_EPOCHS, math.ceil(_STEP_BUDGET / steps)))
    for rates in _LEARNING_RATE * compute_rate_schedule(steps, epochs, cosine=True):
        yield from zip(np.array_split(rng.permutation(pair_count), steps), rates.tolist(), strict=True)


class _NewRows:
    """The new rows of one table, as `mean + parameters @ basis`, so that `parameters` has a standard normal prior.

    Args:
        table: The embedding weights.
        new_indices: The rows to train.
        is_known: True for each row from which the prior is estimated.
        pair_indices: Each training pair's row of `table`.
    """

    def __init__(
        self, table: np.ndarray, new_indices: np.ndarray, is_known: np.ndarray, pair_indices: np.ndarray
    ) -> None:
        known_rows = table[: len(is_known)][is_known]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(known_rows, rowvar=False, bias=True)))
        self._basis = (axes * np.sqrt(np.maximum(variances, 0))).T.astype("float32")
        self._initial_table, self._new_indices = table.copy(), new_indices
        self._initial_table[new_indices] = known_rows.mean(axis=0)
        # Every known id maps to row 0 of the parameters, which stays zero.
        parameter_rows = np.zeros(len(table), "intp")
        parameter_rows[new_indices] = np.arange(1, len(new_indices) + 1)
        self._pair_rows = parameter_rows[pair_indices]
        self._parameters, self._momentum, self._velocity = np.zeros(
            (3, len(new_indices) + 1, table.shape[1]), "float32"
        )

    def compute_offsets(self, batch: np.ndarray) -> np.ndarray:
        """Compute how far each pair's row is from its initial value."""
        return self._parameters[self._pair_rows[batch]] @ self._basis

    def apply_gradients(
        self, batch: np.ndarray, row_gradients: np.ndarray, prior_weight: float, learning_rate: float, step: int
    ) -> None:
        """Take Adam's step number `step`, given the loss's gradient with respect to each pair's row."""
        gradient, width = prior_weight * self._parameters, self._parameters.shape[1]
        flat_indices = self._pair_rows[batch, None] * width + np.arange(width)
        np.add.at(gradient.ravel(), flat_indices.ravel(), (row_gradients @ self._basis.T).astype("float32").ravel())
        gradient[0] = 0
        self._momentum += 0.1 * (gradient - self._momentum)
        self._velocity += 0.001 * (gradient * gradient - self._velocity)
        step_size = learning_rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        self._parameters -= step_size * self._momentum / (np.sqrt(self._velocity) + 1e-7)

    def build_table(self) -> np.ndarray:
        """Build the whole table with the current new rows."""
        table = self._initial_table.copy()
        table[self._new_indices] += self._parameters[1:] @ self._basis
        return table
