"""The colour, marker and line style of each model."""

from itertools import cycle
from typing import Any

import pandas as pd

# Paul Tol's muted scheme for the baselines and Okabe and Ito's for the networks. Markers differ too.
_BASELINE_STYLES = {
    "umean": ("#BBAA33", "s"),
    "imean": ("#117733", "o"),
    "umedian": ("#999999", "^"),
    "imedian": ("#444444", "v"),
    "upcc": ("#66AACC", "^"),
    "ipcc": ("#AA4499", "v"),
    "uipcc": ("#332288", "x"),
    "pmf": ("#44AA99", "s"),
    "nmf": ("#999933", "x"),
    "nimf": ("#882255", "o"),
    "cmf": ("#661100", "d"),
}
_STYLES = _BASELINE_STYLES | {
    "ucmf": ("#888888", "p"),
    "nlmf": ("#E69F00", "^"),
    "dnn-cf": ("#009E73", "D"),
    "resnet-cf": ("#0072B2", "s"),
    "hyresnet-cf": ("#D55E00", "o"),
    "efm": ("#CC3311", "P"),
    "efm-l1": ("#56B4E9", "X"),
    "ldcf": ("#6699CC", "8"),
    "plres": ("#AA4466", "H"),
    "gcf-plus": ("#000000", "*"),
}
_CUSTOM_COLOURS = ("#7B2FF7", "#E6007E", "#00A3A3", "#8C510A", "#4D9221", "#B2182B", "#1F3FFF")
_CUSTOM_MARKERS = "<>dh*+pX"


def get_line_style(model: str) -> dict[str, Any]:
    """Return the Matplotlib line properties of a catalog model, which are the same in every figure."""
    colour, marker = _STYLES[model]
    style = {"color": colour, "marker": marker}
    return style | {"linestyle": "--", "markerfacecolor": "none"} if model in _BASELINE_STYLES else style


def assign_line_styles(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Map each label in `rows` to line properties. Custom models and variants get colours of their own."""
    combinations = zip(cycle(_CUSTOM_COLOURS), cycle(_CUSTOM_MARKERS))
    custom_styles = ({"color": colour, "marker": marker} for colour, marker in combinations)
    models = rows.drop_duplicates("label")[["label", "model", "variant"]].itertuples(index=False)
    return {
        label: get_line_style(model) if model in _STYLES and not variant else next(custom_styles)
        for label, model, variant in models
    }
