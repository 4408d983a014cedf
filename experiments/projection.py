"""t-SNE of a trial's service embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qos_keras.evaluation.trial import Trial
from qos_keras.execution.source_hash import hash_modules
from qos_keras.execution.tasks import Record, SharedData, Task


@dataclass(frozen=True, eq=False)
class Projection(Task):
    """A task that maps a trial's service embeddings to three dimensions."""

    trial: Trial
    services: np.ndarray
    embeddings: np.ndarray
    limit: int | None  # project a random sample of this many services

    def get_identity(self) -> dict[str, Any]:
        return {
            "embeddings_of": self.trial.key,
            "limit": self.limit,
            "source": hash_modules(__name__, within=(__name__,), without=()),
        }

    @property
    def label(self) -> str:
        return f"t-SNE of {self.trial.label}"

    @property
    def cost(self) -> float:
        return 0.012 * min(len(self.services), self.limit or len(self.services))

    def run(self, datasets: SharedData) -> Record:
        from sklearn.manifold import TSNE  # slow to import, and only a worker needs it

        indices = np.random.default_rng(0).permutation(len(self.services))[: self.limit]
        points = TSNE(3, perplexity=min(30, (len(indices) - 1) / 3), random_state=0).fit_transform(
            self.embeddings[indices]
        )
        return Record({}, {"services": self.services[indices], "points": points})
