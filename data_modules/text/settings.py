import codecs
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from data_modules.paths import check
from data_modules.settings import DataSettings

ROW = 1024  # words that are shuffled and shared out together

Splitting = Literal["words", "segmented", "spaces"]


def _is_number(column: str) -> bool:
    """A longer one, such as 2020, is a name."""
    return column.strip().isdecimal() and len(column.strip()) < 4


def _joined(columns: Any) -> Any:
    if isinstance(columns, str) and re.fullmatch(r"\[.+,.+\]", columns):  # a list on the command line
        columns = [name.strip(" '\"") for name in columns[1:-1].split(",")]
    return ",".join(map(str, columns)) if isinstance(columns, list | tuple) else columns


Columns = Annotated[str | None, BeforeValidator(_joined)]  # with commas between them


class TableSettings(DataSettings):
    header: Annotated[bool | None, "reading"] = None
    """Whether a table's first row names its columns; by default that is told from the rows."""
    sheet: Annotated[str | None, "reading"] = None
    """The workbook's sheet; by default the only one with such data."""
    encoding: Annotated[str | None, "reading"] = None
    """The files' encoding; by default detected from each one's start."""

    @property
    def given(self) -> list[str]:
        """The settings that differ from their defaults."""
        return list(self.model_dump(exclude_defaults=True))

    @property
    def wanted_columns(self) -> list[str]:
        """Names or numbers."""
        raise NotImplementedError

    @property
    def column_names(self) -> list[str]:
        """The wanted columns that a header would have."""
        keys = [column.strip().lower() for column in self.wanted_columns]
        return [key for key in keys if key and not _is_number(key)]

    @property
    def numbers_its_columns(self) -> bool:
        return any(map(_is_number, self.wanted_columns))

    @field_validator("encoding", "vectors_encoding", check_fields=False)
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("no such encoding; the usual ones are utf-8, utf-16 and cp1252") from None


class TextSettings(TableSettings):
    text_column: Annotated[Columns, "reading"] = None
    """The column of text, by name or by number from 1, or several with commas; by default the obvious one."""
    tokenizer: Literal["auto", "words", "segmented", "spaces"] = "auto"
    """words splits raw text; segmented keeps spaced words of Chinese or Thai; auto picks one; spaces only splits."""
    legacy: bool = False
    """Read text by the rules of Tercet 0.1, as the runs that it trained do."""

    @classmethod
    def of_record(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"legacy": True} | super().of_record(values)  # every later record has the setting

    @property
    def wanted_columns(self) -> list[str]:
        """A name may itself hold a comma."""
        return [self.text_column, *self.text_column.split(",")] if self.text_column else []


class CorpusSettings(TextSettings):
    unit = "words"
    shape_names = ("words", "counts", "subsample", "splitting")
    smallest_share = ROW

    kind: Literal["corpus"] = "corpus"
    """The kind of data."""
    batch_size: int = Field(2**20, ge=ROW, le=2**28)
    """Most words in a step, over all devices together, after which they merge. An epoch has at least 16 steps."""
    lowercase: bool | None = None
    """By default true for raw text, and false for text that is already split."""
    min_count: int = Field(5, ge=1)
    """Rarer words are left out."""
    max_vocabulary: int | None = Field(None, ge=2)
    """Keep only this many of the commonest words."""
    subsample: float | None = Field(None, ge=0, lt=1)
    """Words with a larger share are dropped at random; 0 keeps all. By default 0.0001, or more for few ids."""
    separator: str | None = Field(None, min_length=1)
    """Read each text as a list of ids with this between them, such as a comma."""
    phrases: bool = False
    """Join neighbours that belong together, as in new_york."""
    phrase_threshold: float = Field(0.5, gt=0, lt=1)
    """The normalised pointwise mutual information that makes a phrase."""
    holdout: float = Field(0, ge=0, le=0.5)
    """The share of the text, up to a million words, that is held out for validation."""
    benchmarks: Annotated[str | None, "input", "resumable", "scoring"] = None
    """A file, folder or glob of analogy and word-similarity tests to score the vectors on."""

    @field_validator("benchmarks")
    @classmethod
    def _are_local(cls, address: str | None) -> str | None:
        if address and "://" in address:
            raise ValueError("download the tests, and name their file or folder")
        return address

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.phrases and not self.cache:
            raise ValueError("data.phrases needs the cache: leave data.cache=true")
        if self.separator and self.tokenizer != "auto":
            raise ValueError("data.separator reads ids as they are: leave data.tokenizer out")
        if self.holdout and not self.cache:
            raise ValueError("a hold-out needs the cache: leave data.cache=true, or set data.holdout=0")
        return self

    @property
    def busy_share(self) -> int:
        return 2**20

    def located(self) -> Self:
        benchmarks = self.benchmarks and check("data.benchmarks", self.benchmarks)
        return super().located().model_copy(update={"benchmarks": benchmarks})
