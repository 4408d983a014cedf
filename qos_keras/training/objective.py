"""The loss that a training step minimizes, and the graph that computes it."""

from typing import Any

import keras
import numpy as np
from keras import ops

from .._compat import count_layer_calls
from ..inference.compiled_forward import is_plain_functional
from ..inference.inputs import Inputs, bind_inputs, cast_to_32_bits
from .optimized_layers import find_plain_embeddings, substitute_optimized_layers

_MEAN_REDUCTIONS = ("sum_over_batch_size", "mean")
_SGD_OPTIONS = (
    "momentum",
    "weight_decay",
    "clipnorm",
    "global_clipnorm",
    "clipvalue",
    "gradient_accumulation_steps",
    "loss_scale_factor",
)


class Objective:
    """A batch's loss, as a function of the weights of `head` and of the batch's rows of `sparse_tables`.

    Plain SGD updates only the embedding rows of a batch, so under it the embeddings are `sparse_tables`, and `head` is
    the rest of the model. Under any other optimizer `sparse_tables` is empty, and `head` is the whole model.
    """

    def __init__(self, model: keras.Model, optimizer: keras.Optimizer, loss: keras.Loss, penalty: float) -> None:
        self._model, self._loss, self._penalty = model, loss, penalty
        self.sparse_tables, head = _split_embeddings(model) if _is_plain_sgd(optimizer) else ([], model)
        if self.sparse_tables:
            self._index_model = keras.Model(model.input, [table.input for table in self.sparse_tables])
        elif penalty:
            head = keras.Model(model.input, [model.output, *(table.output for table in find_plain_embeddings(model))])
        # Other optimizers may depend on a weight's shape or name, and a built one is bound to the original variables.
        can_change_layout = type(optimizer) is keras.optimizers.Adam and not (optimizer.weight_decay or optimizer.built)
        self.head, self.replaced_variables = substitute_optimized_layers(head, can_change_layout)

    def look_up_rows(self, batch: Inputs) -> tuple[list[Any], list[Any]]:
        """Return the batch's indices into each of `sparse_tables`, and the rows at those indices."""
        indices = keras.tree.flatten(self._index_model(bind_inputs(self._model, batch))) if self.sparse_tables else []
        return indices, [table(index) for table, index in zip(self.sparse_tables, indices, strict=True)]

    def compute_loss_terms(
        self, batch: Inputs, rows: list[Any], trainable: list[Any], non_trainable: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """Return the terms of the loss, and the updated values of `non_trainable`.

        Args:
            batch: The inputs and `target`. A padded batch also has `weight`, and a joint model's has the
                columns of `make_auxiliary_columns`.
            rows: The batch's rows of `sparse_tables`.
            trainable: The values of `head.trainable_variables`.
            non_trainable: The values of `head.non_trainable_variables`.
        """
        outputs, updated, layer_losses = self.head.stateless_call(
            trainable, non_trainable, rows or bind_inputs(self._model, batch), training=True, return_losses=True
        )
        output, *embedding_outputs = keras.tree.flatten(outputs)
        batch_size, weight = batch["target"].shape[0], batch.get("weight")
        cell_count = batch_size if weight is None else ops.sum(weight)
        error = self._compute_error(batch, ops.reshape(output, (batch_size, -1)))
        terms = [error * (batch_size / cell_count) if self._loss.reduction in _MEAN_REDUCTIONS else error]
        if self._penalty:
            for table_rows in rows or embedding_outputs:
                penalties = self._penalty / 2 * ops.sum(ops.square(ops.reshape(table_rows, (batch_size, -1))), axis=-1)
                total = ops.sum(penalties if weight is None else penalties * weight)
                terms.append(total if self._loss.reduction == "sum" else total / cell_count)
        return [*terms, *map(ops.sum, layer_losses)], updated

    def _compute_error(self, batch: Inputs, output: Any) -> Any:
        """Apply the loss to `output`. For a joint model, add the weighted loss of the second column."""
        target, weight = batch["target"][:, None], batch.get("weight")
        if "auxiliary_target" not in batch:
            return ops.sum(self._loss(target, output, weight))
        mask = batch["auxiliary_mask"] if weight is None else batch["auxiliary_mask"] * weight
        auxiliary_error = ops.sum(self._loss(batch["auxiliary_target"][:, None], output[:, 1:], mask))
        return ops.sum(self._loss(target, output[:, :1], weight)) + batch["auxiliary_weight"][0] * auxiliary_error

    def is_padding_sensitive(self, sample_batch: Inputs) -> bool:
        """Return whether rows of weight 0 change a step, as they do under batch normalization or an activity loss.

        Layers and losses can be any code, so this compares a padded batch with an unpadded one. It uses random
        weights, as zeros among the initial ones could hide the difference.
        """
        rng = np.random.default_rng(0)
        indices = np.arange(8) % len(sample_batch["user"])
        padded = {name: cast_to_32_bits(column)[indices] for name, column in sample_batch.items()}
        padded |= {"target": rng.uniform(0.5, 2, 8).astype("float32"), "weight": (np.arange(8) < 5).astype("float32")}
        unpadded = {name: column[:5] for name, column in padded.items() if name != "weight"}
        trainable = [
            ops.convert_to_tensor(rng.standard_normal(variable.shape, "float32") * 0.1)
            for variable in self.head.trainable_variables
        ]
        non_trainable = [ops.convert_to_tensor(variable.numpy()) for variable in self.head.non_trainable_variables]
        results = [
            keras.tree.flatten(self.compute_loss_terms(batch, self.look_up_rows(batch)[1], trainable, non_trainable))
            for batch in keras.tree.map_structure(ops.convert_to_tensor, [padded, unpadded])
        ]
        return not all(a is b or np.allclose(a, b, rtol=1e-5, atol=0) for a, b in zip(*results, strict=True))


def has_rate_schedule(optimizer: keras.Optimizer) -> bool:
    """Return whether `optimizer` computes its learning rate at each step."""
    return not isinstance(optimizer.learning_rate, keras.Variable)


def _is_plain_sgd(optimizer: keras.Optimizer) -> bool:
    """Return whether the update of an embedding is exactly `weight -= learning_rate * gradient`.

    A subclass may override the update, so it qualifies only if it sets `is_plain_sgd_on_embeddings` itself.
    """
    is_sgd = type(optimizer) is keras.optimizers.SGD or vars(type(optimizer)).get("is_plain_sgd_on_embeddings")
    if not is_sgd or optimizer.built or has_rate_schedule(optimizer):
        return False
    return not any(getattr(optimizer, name) for name in _SGD_OPTIONS)


def _split_embeddings(model: keras.Model) -> tuple[list[keras.layers.Embedding], keras.Model]:
    """Split `model` into its embeddings and the graph above them, or return ([], model) if that is impossible."""
    tables = find_plain_embeddings(model)
    if is_plain_functional(model) and tables and all(count_layer_calls(table) == 1 for table in tables):
        try:
            return tables, keras.Model([table.output for table in tables], model.output)
        except KeyError, ValueError:  # the output also depends on the inputs by another path
            pass
    return [], model
