"""The texts in a table that a served model is given."""

import pandas as pd
from mlflow import MlflowException

from data_modules.labelled.records import Record, as_pair
from data_modules.labelled.settings import LabelledSettings

PAIR = "text_pair"  # the column of second texts


def joined_columns(settings: LabelledSettings) -> list[str]:
    """The names of the columns whose texts training joined; none if it read one, or knew them by number."""
    names = [name.strip() for name in (settings.text_column or "").split(",")]
    return names if len(names) > 1 and not any(name.isdecimal() for name in names) else []


def records(table: pd.DataFrame, settings: LabelledSettings) -> list[Record]:
    """From the columns that training joined, or else from `text`."""
    columns = joined_columns(settings)
    if not any(column in table for column in columns if column != "text"):
        columns = ["text"]
    missing = [column for column in columns if column not in table]
    if missing:
        raise MlflowException.invalid_parameter_value(f"The input lacks the column {missing[0]}.")
    texts = [" ".join(row) for row in table[columns].fillna("").astype(str).to_numpy().tolist()]
    if settings.pair_column:
        texts = list(map(as_pair, texts, table[PAIR].fillna("").astype(str)))
    return [Record(f"Text {number}", text, None, {}) for number, text in enumerate(texts, 1)]
