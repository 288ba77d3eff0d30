import codecs
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from data_modules.paths import check
from data_modules.settings import DataSettings

if TYPE_CHECKING:
    from data_modules.text.corpus import CorpusDataModule

ROW = 1024  # words that are shuffled and shared out together


class TextSettings(DataSettings):
    text_column: str | None = None
    """The table's column of text; by default the obvious one."""
    sheet: str | None = None
    """The workbook's sheet; by default the only one with a column of text."""
    encoding: str | None = None
    """The files' encoding; by default detected from each one's start."""
    tokenizer: Literal["words", "spaces"] = "words"
    """Find the words in raw text, or take text that is already split by spaces."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("no such encoding; the usual ones are utf-8, utf-16 and cp1252") from None


class CorpusSettings(TextSettings):
    smallest_share: ClassVar[int] = ROW
    busy_share: ClassVar[int] = 2**20

    batch_size: int = Field(2**20, ge=ROW, le=2**28)
    """Most words in a step, over all devices together, after which they merge. An epoch has at least 16 steps."""
    lowercase: bool | None = None
    """By default true for raw text, and false for text that is already split."""
    min_count: int = Field(5, ge=1)
    """Rarer words are left out."""
    max_vocabulary: int | None = Field(None, ge=2)
    """Keep only this many of the commonest words."""
    subsample: float = Field(1e-4, ge=0, lt=1)
    """Words with a larger share of the corpus are dropped at random; 0 keeps all."""
    phrases: bool = False
    """Join neighbours that belong together, as in new_york."""
    phrase_threshold: float = Field(0.5, gt=0, lt=1)
    """The normalised pointwise mutual information that makes a phrase."""
    benchmarks: str | None = None
    """A file, folder or glob of analogy and word-similarity tests to score the vectors on."""

    @field_validator("benchmarks")
    @classmethod
    def _are_local(cls, address: str | None) -> str | None:
        if address and "://" in address:
            raise ValueError("download the tests, and name their file or folder")
        return address

    @model_validator(mode="after")
    def _phrases_are_cached(self) -> Self:
        if self.phrases and not self.cache:
            raise ValueError("data.phrases needs the cache: leave data.cache=true")
        return self

    def located(self) -> Self:
        benchmarks = self.benchmarks and check("data.benchmarks", self.benchmarks)
        return super().located().model_copy(update={"benchmarks": benchmarks})

    def build(self, seed: int) -> "CorpusDataModule":
        from data_modules.text.corpus import CorpusDataModule

        return CorpusDataModule(seed=seed, **self.model_dump())
