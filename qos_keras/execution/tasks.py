"""Tasks, whose results are stored under a hash of everything that determines them."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from .pickling import pickle_with_code


@dataclass(frozen=True)
class Record:
    values: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    identity: dict[str, Any] = field(default_factory=dict)  # what the key is the hash of


Outcome = Record | str  # a result, or the description of a failure
SharedData = Mapping[str, Any]  # read by many tasks, and sent to each worker once


class Task(ABC):
    @abstractmethod
    def get_identity(self) -> dict[str, Any]:
        """Return everything that determines the result, as JSON values."""

    @abstractmethod
    def run(self, shared: SharedData) -> Record: ...

    @property
    @abstractmethod
    def label(self) -> str:
        """The task's name in error messages. It need not be unique."""

    @property
    def uses_keras(self) -> bool:
        return False

    @property
    def cost(self) -> float:
        """The estimated run time on one core, in seconds."""
        return 3.0

    @property
    def compilation_key(self) -> Hashable:
        """Tasks with equal keys share compiled code, so one worker should run them."""
        return self.key

    @property
    def batch_key(self) -> Hashable:
        """Tasks with equal keys may be passed to `run_batch` together."""
        return self.key

    @classmethod
    def run_batch(cls, tasks: Sequence[Self], shared: SharedData) -> list[Record]:
        return [task.run(shared) for task in tasks]

    @cached_property
    def key(self) -> str:
        return compute_key(self.get_identity())

    def serialize(self) -> bytes:
        """Pickle the task with its cached key, and with any notebook code that it refers to."""
        assert self.key  # cached here, so that the worker can compare it with its own
        return pickle_with_code(self)


def compute_key(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
