"""The catalog and a model's settings, as `qos models` prints them."""

from tabulate import tabulate

from . import registry
from .notation import format_value
from .settings import SETTING_SPECS


def format_model_list() -> str:
    """Format the table of all models."""
    rows = [(name, model.title, model.summary) for name, model in registry.MODELS.items()]
    return tabulate(rows, ["Name", "In tables", "What it is"]) + "\n\n`qos models NAME` lists a model's settings."


def format_model_settings(name: str) -> str:
    """Format the table of a model's settings, with their defaults under both recipes."""
    model = registry.model(name)
    adaptive, paper = (model.having(recipe=recipe).settings for recipe in ("adaptive", "paper"))
    rows = []
    for setting, value in adaptive.items():
        meaning = f"{SETTING_SPECS[setting][1]}: " if setting in SETTING_SPECS else ""
        default, paper_default = format_value(value), format_value(paper[setting])
        is_unchanged = setting == "recipe" or paper_default == default
        description = meaning + model.get_constraint(setting).description
        rows.append((setting, default, "" if is_unchanged else paper_default, description))
    table = tabulate(rows, ["Setting", "Default", "With recipe=paper", "Meaning"], disable_numparse=True)
    return (
        f'{model.title}. {model.summary}\n\n{table}\n\nGive settings as "{model.name}[SETTING=VALUE,...]". '
        "A|B searches both on validation cells, and auto is resolved from the training set."
    )
