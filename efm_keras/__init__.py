"""An Embedding Based Factorization Machine Approach for Web Service QoS Prediction.

Wu, Xie, Chen, Chen and Zheng, ICSOC 2017, doi:10.1007/978-3-319-69035-3_19.
"""

from .model import efm
from .training import loss, optimizer, train

__all__ = ["efm", "loss", "optimizer", "train"]
