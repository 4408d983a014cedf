"""General Collaborative Filtering for Web Service QoS Prediction.

Ma, Shan and Qi, Mathematical Problems in Engineering, 2018, doi:10.1155/2018/5787406.
"""

from .layers import cru, dropout, embed, relu_layers, tower
from .models import dnn_cf, hyresnet_cf, nlmf, resnet_cf, ucmf
from .training import loss, optimizer, train

__all__ = [
    "cru",
    "dnn_cf",
    "dropout",
    "embed",
    "hyresnet_cf",
    "loss",
    "nlmf",
    "optimizer",
    "relu_layers",
    "resnet_cf",
    "tower",
    "train",
    "ucmf",
]
