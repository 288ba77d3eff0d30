from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from data_modules.settings import SplitSettings
from data_modules.text.settings import Splitting, TextSettings


class LabelledSettings(SplitSettings, TextSettings):
    unit = "texts"
    shape_names = (
        *("words", "counts", "classes", "class_counts", "examples"),
        *("round_steps", "task", "min_count", "max_vocabulary", "one_dot", "paired", "value_scale"),
    )

    kind: Literal["labelled"] = "labelled"
    """The kind of data."""
    batch_size: int = Field(32, ge=1, le=2**16)
    """Texts in a step, over all devices together."""
    task: Literal["classify", "multilabel", "regress", "relations", "tag"] = "classify"
    """A label, several labels or a number for each text; a label for its entities <e1> and <e2>; or one a token."""
    pair_column: Annotated[str | None, "reading"] = None
    """For pairs of texts, the column of the second one, by name or by number from 1."""
    label_column: Annotated[str | None, "scoring"] = None
    """The column of labels, by name or by number from 1; by default the obvious one. Several may hold 0 or 1."""
    labels: Literal["auto", "merge", "exact"] = "auto"
    """merge makes one class of Yes and yes; exact keeps labels as written; auto merges, but asks if both are common."""
    vectors_encoding: str | None = None
    """The encoding of the file in model.vectors; by default data.encoding, or else UTF-8."""
    max_length: Annotated[int, "reading"] = Field(512, ge=1, le=100_000)
    """Tokens that are read of a text, in training and in prediction. Tagging reads all."""
    min_count: int = Field(2, ge=1)
    """Rarer words learn no vector of their own; they keep a pretrained one, and their character features."""
    max_vocabulary: int = Field(50_000, ge=1)
    """Only this many of the commonest words learn a vector."""

    @property
    def wanted_columns(self) -> list[str]:
        labels = (self.label_column or "").split(",") if self.task == "multilabel" else []
        return [*super().wanted_columns, *filter(None, [self.pair_column, self.label_column, *labels])]

    @property
    def merges_labels(self) -> bool:
        return self.task not in ("tag", "regress") and self.labels != "exact"

    @property
    def splitting(self) -> Splitting:
        """Training settles auto. Where there is no training data to look at, text is taken to be raw."""
        return "words" if self.tokenizer == "auto" else self.tokenizer

    @model_validator(mode="after")
    def _labels_can_merge(self) -> Self:
        if self.task == "tag" and self.labels == "merge":
            raise ValueError("tags are always kept as written: leave data.labels out")
        if self.task == "regress" and self.labels != "auto":
            raise ValueError("numbers are no classes: leave data.labels out")
        return self

    @model_validator(mode="after")
    def _pairs_have_one_answer(self) -> Self:
        if self.pair_column and self.task in ("tag", "relations"):
            raise ValueError(f"data.task={self.task} reads single texts: leave data.pair_column out")
        return self
