from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lit_modules.settings import ModelSettings

SOFTMAX_WORDS = 10_000
WHOLE_ROW = 1024  # words, beyond which no window reaches


class Word2VecSettings(ModelSettings):
    headline_metrics = ("accuracy", "spearman")
    plotted_metrics = ("loss", "accuracy", "spearman")

    architecture: Literal["skipgram", "cbow"] = "skipgram"
    """Predict a word from each neighbour in turn, or from the mean of its neighbours."""
    objective: Literal["negative", "hierarchical", "softmax"] = "negative"
    """Negative sampling, hierarchical softmax, or the exact softmax, for up to 10,000 words."""
    dim: int = Field(100, ge=1, le=4096)
    """Length of a word's vector."""
    window: Annotated[int, Field(ge=1, le=100)] | Literal["all"] = 5
    """Farthest neighbour on each side; all takes the whole list or line, as for baskets."""
    shrink_window: bool = True
    """Draw each word's window from 1 to model.window, so that near neighbours count more."""
    negatives: int = Field(5, ge=1, le=1000)
    """Noise words for each prediction."""
    noise_power: float = Field(0.75, ge=-1, le=1)
    """Noise words are drawn in proportion to their counts to this power."""
    subwords: bool = False
    """Build each word's vector from its character n-grams too, so that any word has one."""
    shortest_gram: int = Field(3, ge=2, le=20)
    """Letters in the shortest of those n-grams, counting the marks at a word's ends."""
    longest_gram: int = Field(6, ge=2, le=20)
    """Letters in the longest."""
    buckets: int = Field(2_000_000, ge=1, le=2**30)
    """Into which the n-grams are hashed. Only those in use are stored, though an exported file has all."""
    lr: float = Field(0.05, gt=0)
    """The first step size, which falls to nearly 0."""
    decay_power: float | None = Field(None, gt=0)
    """At the share t of the run the rate is lr (1 - t^power); by default 1 for skip-gram, and 2 for CBOW."""

    @model_validator(mode="after")
    def _grams_apply(self) -> Self:
        for name in ("shortest_gram", "longest_gram", "buckets"):
            if not self.subwords and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"model.{name} needs model.subwords=true")
        if self.shortest_gram > self.longest_gram:
            raise ValueError("model.shortest_gram is over model.longest_gram")
        return self

    @property
    def reach(self) -> int:
        return WHOLE_ROW if self.window == "all" else self.window

    @property
    def shrinks(self) -> bool:
        return self.shrink_window and self.window != "all"

    @property
    def usual_neighbours(self) -> int:
        return 20 if self.window == "all" else 2 * self.window

    def rate(self, progress: float) -> float:
        # CBOW makes one update a window, where skip-gram makes several, and reaches a lower loss if it decays late.
        power = self.decay_power or {"skipgram": 1, "cbow": 2}[self.architecture]
        return self.lr * max(1 - progress**power, 1e-4)

    @property
    def has_schedule(self) -> bool:
        return True

    def needs_cpu(self) -> str | None:
        if self.objective != "negative":
            return f"model.objective={self.objective}"
        return "model.window=all" if self.window == "all" else None

    def needs_compiler(self, on_gpu: bool) -> str | None:
        return "word2vec's GPU kernel" if on_gpu else None

    def refuses(self, data_shape: dict[str, Any]) -> str | None:
        if self.objective == "softmax" and len(data_shape["words"]) > SOFTMAX_WORDS:
            return (
                f"The exact softmax takes at most {SOFTMAX_WORDS} words, and there are {len(data_shape['words'])}: "
                "set data.max_vocabulary, or another model.objective."
            )
        return None
