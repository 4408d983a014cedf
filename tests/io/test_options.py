"""The reading options: one definition behind the Python keywords and the command line."""

from dataclasses import fields

import pandas as pd
import pytest

from qos_keras import InputError, load
from qos_keras.cli.data_options import DataOptions
from qos_keras.options import ReadKeywords, ReadOptions, TableKeywords


def test_keywords_and_command_line_cover_every_field():
    names = {field.name for field in fields(ReadOptions)}
    assert ReadKeywords.__optional_keys__ == names
    assert {field.name for field in fields(DataOptions)} == names | {"users", "services"}


def test_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'time_out'"):
        load(pd.DataFrame({"user": ["u"], "service": ["s"], "value": [1]}), time_out=3)


def test_keyword_of_another_function_is_a_type_error():
    with pytest.raises(TypeError, match="'timeout'"):
        ReadOptions.from_keywords({"timeout": 3}, TableKeywords)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("columns", 1, ("1",)),
        ("columns", ["a", 2], ("a", "2")),
        ("delimiter", "tab", "\t"),
        ("delimiter", " ", " "),
        ("ignore", [4, "note"], ("4", "note")),
        ("no_header", "users", ("users",)),
        ("ok", None, ()),
        ("sheet", 2026, "2026"),
        ("time", " None ", "none"),
        ("timeout", "2.5", 2.5),
        ("user_id", 7, "7"),
    ],
)
def test_option_is_normalized(name, value, expected):
    assert getattr(ReadOptions(**{name: value}), name) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("columns", 1.5),
        ("delimiter", ";;"),
        ("delimiter", '"'),
        ("encoding", "hex"),
        ("encoding", 8),
        ("ignore", [None]),
        ("layout", "wide"),
        ("no_header", ["data", "log"]),
        ("ok", "200"),
        ("time_format", 5),
        ("timeout", True),
        ("timeout", "soon"),
        ("user_id", " "),
    ],
)
def test_invalid_option_is_an_input_error(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*Received: {name}="):
        ReadOptions(**{name: value})
