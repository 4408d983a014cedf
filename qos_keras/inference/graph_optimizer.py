"""Rewrites of a network's steps that give the same outputs, up to rounding, in fewer operations."""

from dataclasses import replace

import numpy as np

from .graph_parser import INPUT, Step, Tensor
from .operations import Weights


class OptimizedGraph:
    """The rewritten `steps` and their `weights`. Every original result remains, so the caller prunes the steps."""

    def __init__(self, steps: list[Step], weights: dict[str, Weights]) -> None:
        self.steps: dict[Tensor, Step] = {}  # in topological order
        self.weights = dict(weights)
        self._id_inputs: dict[Tensor, Tensor | None] = {}  # the one id on which a result depends, if there is one
        rewrites = {"Add": self._fold_skip_connection, "ReLU": self._fold_relu, "Dense": self._split_dense}
        for step in steps:
            # Weights are stored by layer, so a second call of a layer cannot have its own.
            self._add_step(rewrites[step.kind](step) if step.kind in rewrites and not step.result.call else step)

    def _add_step(self, step: Step) -> Tensor:
        is_id = step.kind == INPUT and step.dtype.startswith("int")
        id_inputs = {step.result} if is_id else {self._id_inputs[tensor] for tensor in step.tensors}
        self._id_inputs[step.result] = id_inputs.pop() if len(id_inputs) == 1 else None
        self.steps[step.result] = step
        return step.result

    def _make_dense(self, result: Tensor, dense: Step, x: Tensor, weights: Weights, activation: str = "linear") -> Step:
        """Make a step with the shape of `dense`, and store its `weights`."""
        self.weights[result.layer] = weights
        config = dense.config | {"use_bias": len(weights) > 1, "activation": activation}
        return replace(dense, result=result, config=config, arguments=(x,))

    def _fold_skip_connection(self, step: Step) -> Step:
        """Rewrite `Dense(x) + x` as one Dense whose kernel has the identity added."""
        dense, *others = (self.steps[tensor] for tensor in step.tensors)
        if not _is_linear_dense(dense):
            return step
        x = self.steps[dense.tensors[0]]
        x = self.steps[x.tensors[0]] if x.kind == "Dropout" else x
        if others != [x] or x.shape != dense.shape:
            return step
        kernel, *bias = self.weights[dense.result.layer]
        return self._make_dense(step.result, dense, x.result, [kernel + np.eye(len(kernel), dtype="float32"), *bias])

    def _fold_relu(self, step: Step) -> Step:
        """Rewrite `ReLU(Dense(x))` as one Dense, which applies its activation in place."""
        dense = self.steps[step.tensors[0]]
        if not _is_linear_dense(dense):
            return step
        return self._make_dense(step.result, dense, dense.tensors[0], self.weights[dense.result.layer], "relu")

    def _split_dense(self, step: Step) -> Step:
        """Rewrite a Dense on concatenated vectors as a sum of terms, so that each id's term is computed once."""
        concatenation = self.steps[step.tensors[0]]
        if concatenation.kind != "Concatenate" or len(concatenation.shape) != 1:
            return step
        parts = concatenation.tensors
        kernel, *bias = self.weights[step.result.layer]
        part_kernels = np.split(kernel, np.cumsum([self.steps[part].shape[0] for part in parts[:-1]]))
        groups: dict[Tensor | None, list[int]] = {}
        for index, part in enumerate(parts):
            groups.setdefault(self._id_inputs[part], []).append(index)
        if len(groups) == 1:
            return step

        terms: list[Tensor] = []
        for indices in groups.values():
            name = f"{step.result.layer}/{len(terms)}"  # no layer's name has a slash
            x = replace(concatenation, result=Tensor(f"{name}/input"), arguments=tuple(parts[i] for i in indices))
            weights = [np.concatenate([part_kernels[i] for i in indices]), *([] if terms else bias)]
            terms.append(self._add_step(self._make_dense(Tensor(name), step, self._add_step(x), weights)))
        return replace(step, kind="ActivatedSum", arguments=tuple(terms))


def _is_linear_dense(step: Step) -> bool:
    return step.kind == "Dense" and step.config["activation"] == "linear"
