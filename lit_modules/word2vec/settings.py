from typing import Any, Literal

from pydantic import Field

from lit_modules.settings import ModelSettings

SOFTMAX_WORDS = 10_000


class Word2VecSettings(ModelSettings):
    headline_metrics = ("accuracy", "spearman")
    plotted_metrics = ("loss", "accuracy", "spearman")

    architecture: Literal["skipgram", "cbow"] = "skipgram"
    """Predict a word from each neighbour in turn, or from the mean of its neighbours."""
    objective: Literal["negative", "hierarchical", "softmax"] = "negative"
    """Negative sampling, hierarchical softmax, or the exact softmax, for up to 10,000 words."""
    dim: int = Field(100, ge=1, le=4096)
    """Length of a word's vector."""
    window: int = Field(5, ge=1, le=100)
    """Farthest neighbour on each side."""
    shrink_window: bool = True
    """Draw each word's window from 1 to model.window, so that near neighbours count more."""
    negatives: int = Field(5, ge=1, le=1000)
    """Noise words for each prediction."""
    noise_power: float = Field(0.75, ge=-1, le=1)
    """Noise words are drawn in proportion to their counts to this power."""
    lr: float = Field(0.05, gt=0)
    """The first step size, which falls to nearly 0."""
    decay_power: float | None = Field(None, gt=0)
    """At the share t of the run the rate is lr (1 - t^power); by default 1 for skip-gram, and 2 for CBOW."""

    def rate(self, progress: float) -> float:
        # CBOW makes one update a window, where skip-gram makes several, and reaches a lower loss if it decays late.
        power = self.decay_power or {"skipgram": 1, "cbow": 2}[self.architecture]
        return self.lr * max(1 - progress**power, 1e-4)

    @property
    def has_schedule(self) -> bool:
        return True

    def needs_cpu(self, deterministic: bool) -> str | None:
        if self.objective != "negative":
            return f"model.objective={self.objective}"
        return "deterministic=true" if deterministic else None

    def needs_compiler(self, on_gpu: bool) -> str | None:
        return "word2vec's GPU kernel" if on_gpu else None

    def refuses(self, data_shape: dict[str, Any]) -> str | None:
        if self.objective == "softmax" and len(data_shape["words"]) > SOFTMAX_WORDS:
            return (
                f"The exact softmax takes at most {SOFTMAX_WORDS} words, and there are {len(data_shape['words'])}: "
                "set data.max_vocabulary, or another model.objective."
            )
        return None
