"""A stage's search, which Optuna guides.

Trials come in rounds, and each round is chosen from the rounds before it alone. So neither the number of jobs nor an
interruption changes a search, and its finished runs are all the state that it has.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import median
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipelines.errors import UsageError

OPTIONS = ("trials", "round", "metric", "goal", "prune")
FEWEST_TO_JUDGE_BY = 4  # runs
GRACE = 1 / 3  # of the usual number of validations, in which no trial is stopped


def is_of_search(key: str) -> bool:
    return key in OPTIONS or key.partition(".")[0] == "search"


class Range(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, with log, above 0")
        return self

    @property
    def ends(self) -> list[float]:
        """As whole numbers if both are, so that the setting's type decides what lies between."""
        ends = [self.low, self.high]
        return list(map(int, ends)) if all(end.is_integer() for end in ends) else ends


class Search(BaseModel):
    ranges: dict[str, Range]
    choices: dict[str, list[Any]]
    trials: int = Field(ge=1)
    round: int = Field(8, ge=1)
    metric: str | None = Field(None, pattern="^val")
    goal: Literal["min", "max"] | None = None
    prune: bool = True

    @classmethod
    def of(cls, stage: dict[str, Any]) -> Self | None:
        """From a stage's values by their dotted keys; None if it has no search."""
        options = {key: stage[key] for key in OPTIONS if key in stage}
        space = {key.removeprefix("search."): value for key, value in stage.items() if key.startswith("search.")}
        if not space and not any(map(is_of_search, stage)):
            return None
        if not space:
            raise UsageError("`search:` must map each setting to {low: , high: , log: } or to a list of choices.")
        choices = {key: value for key, value in space.items() if isinstance(value, list) and value}
        ranges: dict[str, dict[str, Any]] = {}
        for key in (key for key in space if key not in choices):
            setting, _, part = key.rpartition(".")
            if part not in Range.model_fields:
                raise UsageError(f"search.{key} must be a list of choices, or a range with low, high and perhaps log.")
            ranges.setdefault(setting, {})[part] = space[key]
        try:
            return cls.model_validate({"ranges": ranges, "choices": choices, **options})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            key = ".".join(map(str, error["loc"])).replace("ranges.", "search.")
            is_test = key == "metric"
            cause = "a search chooses on validation data, as by val/f1" if is_test else error["msg"].lower()
            raise UsageError(f"{key}: {cause.removeprefix('value error, ')}.") from None

    def extremes(self) -> list[dict[str, Any]]:
        """Trials that between them have every choice, and both ends of every range."""
        options = {key: each.ends for key, each in self.ranges.items()} | self.choices
        count = max(map(len, options.values()))
        return [{key: values[at % len(values)] for key, values in options.items()} for at in range(count)]


class Study:
    """`whole_numbers` are the settings that take no others."""

    def __init__(self, search: Search, seed: int, whole_numbers: Sequence[str]) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._search = search
        self._space: dict[str, Any] = {}
        for key, each in search.ranges.items():
            if key in whole_numbers and isinstance(each.ends[0], int):
                self._space[key] = IntDistribution(int(each.low), int(each.high), each.log)
            else:
                self._space[key] = FloatDistribution(each.low, each.high, each.log)
        self._space |= {key: CategoricalDistribution(range(len(each))) for key, each in search.choices.items()}
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=8)
        self._study = optuna.create_study(sampler=sampler, direction="minimize")
        self._asked: list[Any] = []

    def next_round(self) -> list[dict[str, Any]]:
        """Each trial's settings; none once the search is over."""
        count = min(self._search.round, self._search.trials - len(self._study.trials))
        self._asked = [self._study.ask(self._space) for _ in range(count)]
        return [{key: self._value(key, trial.params[key]) for key in self._space} for trial in self._asked]

    def tell(self, shortfalls: Sequence[float]) -> None:
        """Of the round's trials. Lower is better, and one that failed has infinity."""
        for trial, shortfall in zip(self._asked, shortfalls, strict=True):
            self._study.tell(trial, shortfall)

    def _value(self, key: str, drawn: Any) -> Any:
        if key in self._search.choices:
            return self._search.choices[key][drawn]
        bounds = self._search.ranges[key]
        return drawn if isinstance(drawn, int) else min(max(float(f"{drawn:.3g}"), bounds.low), bounds.high)


def pace(metric: str, lower_is_better: bool, curves: Sequence[Sequence[float]]) -> str | None:
    """As `trainer.stop_unless`: at each validation, the median of the earlier runs' best scores up to it."""
    better = min if lower_is_better else max
    records = [list(accumulate(curve, better)) for curve in curves if curve and all(map(math.isfinite, curve))]
    if len(records) < FEWEST_TO_JUDGE_BY:
        return None
    longest = max(map(len, records))
    bars = [median(record[min(at, len(record) - 1)] for record in records) for at in range(longest)]
    grace = math.ceil(GRACE * median(map(len, records)))
    bars[:grace] = [math.inf if lower_is_better else -math.inf] * grace
    return f"{metric} {'<=' if lower_is_better else '>='} {' '.join(f'{bar:.4g}' for bar in bars)}"
