"""The built-in metrics' names, and their labels in tables and plots."""

FILTERED_METRICS = ("mae_filtered", "rmse_filtered")
COST_TITLES = {
    "parameter_count": "Parameters",
    "train_seconds": "Training (s)",
    "predict_seconds": "Prediction (s)",
    "seconds": "Time (s)",
    "epoch_seconds": "Epoch (s)",
}
BUILT_IN_METRICS = (
    *("mae", "nmae", "rmse", "mre", "npre", "regret", "ndcg", "fallback_share", "failed_choices", "brier"),
    *("mae_of_mean", "rmse_of_mean", "coverage", "above_q99", "width", "width_steady", "width_erratic"),
    *FILTERED_METRICS,
    *COST_TITLES,
)


def get_metric_title(metric: str) -> str:
    """Return a metric's heading. A custom metric keeps its spelling.

    >>> get_metric_title("mae_filtered"), get_metric_title("p90_error")
    ('Filtered MAE', 'p90_error')
    """
    if metric in FILTERED_METRICS:
        return f"Filtered {metric.removesuffix('_filtered').upper()}"
    return COST_TITLES.get(metric, metric.upper() if metric in BUILT_IN_METRICS else metric)
