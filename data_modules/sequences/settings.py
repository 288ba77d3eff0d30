from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from data_modules.settings import SplitSettings
from data_modules.text.settings import Columns, TableSettings


class SequenceSettings(SplitSettings, TableSettings):
    unit = "sequences"
    shape_names = ("features", "classes", "value_scale", "task", "lookahead", "encoding")

    kind: Literal["sequences"] = "sequences"
    """The kind of data."""
    batch_size: int = Field(32, ge=1, le=2**16)
    """Sequences, or windows of them, in a step, over all devices together."""
    task: Literal["whole", "steps"] = "whole"
    """One answer for each sequence, or one at each step."""
    id_column: Annotated[str | None, "reading"] = None
    """The column that says which sequence a row belongs to; without one, each file is a single series."""
    time_column: Annotated[Columns, "reading"] = None
    """The numbers or dates that order the rows, or two columns as in Date,Time; by default the obvious one, if any."""
    label_column: Annotated[str | None, "scoring"] = None
    """The column of answers, by name or by number from 1; by default the obvious one."""
    exclude: Columns = None
    """Columns that are no inputs, with commas between them."""
    categories: Columns = None
    """Columns that hold categories though they look like numbers, with commas between them."""
    target: Literal["auto", "class", "number"] = "auto"
    """What the answers are. auto takes text, or up to 20 different whole numbers, for classes."""
    day_first: Annotated[bool | None, "reading"] = None
    """Whether 01/02/2024 is in February; by default the other dates show it."""
    window: int = Field(128, ge=4, le=4096)
    """Steps that are read at once. For whole, a longer sequence is summarised in so many stretches."""
    lookahead: bool = False
    """For steps, let an answer use later steps too, as when labelling a finished recording."""

    @property
    def wanted_columns(self) -> list[str]:
        return list(filter(None, [self.id_column, *(self.time_column or "").split(","), self.label_column]))

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.lookahead and self.task == "whole":
            raise ValueError("data.task=whole always reads the whole sequence: leave data.lookahead out")
        if not self.cache:
            raise ValueError("rows may come in any order, so they are sorted in the cache: leave data.cache=true")
        return self
