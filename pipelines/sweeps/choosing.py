"""What depends on a stage's validation scores: its best runs, and its search's next trials."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from data_modules.errors import suggest
from pipelines.config.merging import settings_of
from pipelines.errors import UsageError
from pipelines.sweeps import search, validation
from pipelines.sweeps.plan import REPEATS, Plan, Point
from pipelines.sweeps.scheduler import Scheduler


@dataclass
class Winner:
    name: str
    run_ids: list[str]  # with each seed or fold
    settings: dict[str, Any]  # those that the stage varies
    metric: str
    score: float


class NothingFinishedError(Exception):
    """Of a stage whose best is needed."""


class Chooser:
    def __init__(self, plan: Plan, scheduler: Scheduler) -> None:
        self.winners: dict[str, Winner] = {}  # by stage
        self._plan = plan
        self._scheduler = scheduler

    def run_search(self, stage: str) -> None:
        plan, scheduler = self._plan, self._scheduler
        wanted = plan.searches[stage]
        example = next(point.config for point in plan.points if point.stage == stage)
        study = search.Study(wanted, example.seed, [key for key in wanted.ranges if isinstance(example.get(key), int)])
        while trials := study.next_round():
            each = [self._trial(stage, trial) for trial in trials]
            scheduler.run([point for points in each for point in points])
            scheduler.wait_for_jobs()
            if scheduler.is_stopped:
                return
            study.tell([self._shortfall(points) for points in each])
        self.best(stage)

    def best(self, stage: str) -> list[Point]:
        """The runs of the variant with the best mean score; the first of those that tie."""
        variants: dict[str, list[Point]] = {}
        for point in self._scheduler.points:
            if point.stage == stage:
                variants.setdefault(point.variant, []).append(point)
        points = min(variants.values(), key=self._shortfall, default=[])
        if not points or math.isinf(shortfall := self._shortfall(points)):
            raise NothingFinishedError(stage)

        points = list({self._scheduler.runs[point].id: point for point in points}.values())  # a trial may come twice
        metric, lower_is_better = self._metric(stage)
        typed = settings_of(points[0].config)
        settings = {key: typed.get(key, value) for key, value in points[0].varied.items() if not key.endswith(REPEATS)}
        ids = [self._scheduler.runs[point].id for point in points]
        score = shortfall if lower_is_better else -shortfall
        self.winners[stage] = Winner(str(points[0].config.name), ids, settings, metric, score)
        return points

    def _trial(self, stage: str, settings: dict[str, Any]) -> list[Point]:
        earlier = self._scheduler.points
        points = self._plan.unfold(stage, earlier, self.best, settings)
        finished = self._finished(stage)
        if not (self._plan.searches[stage].prune and finished):
            return points
        metric, lower_is_better = self._metric(stage)
        curves = [list(validation.curve(self._scheduler.runs[point], metric).values()) for point in finished]
        pace = search.pace(metric, lower_is_better, curves)
        same = {str(point.varied): point.config for point in finished}  # a trial that comes again is reused
        return [
            replace(point, config=same.get(str(point.varied)) or point.config.changed("trainer", stop_unless=pace))
            for point in points
        ]

    def _finished(self, stage: str) -> list[Point]:
        results = self._scheduler.results
        return [
            point for point in self._scheduler.points if point.stage == stage and results[point].status == "FINISHED"
        ]

    def _metric(self, stage: str) -> tuple[str, bool]:
        """And whether lower is better."""
        finished = self._finished(stage)
        if not finished:
            raise NothingFinishedError(stage)
        wanted = self._plan.searches.get(stage)
        known = [name for name in self._scheduler.results[finished[0]].metrics if name.startswith("val")]
        metric = (wanted and wanted.metric) or validation.deciding_metric(finished[0].config.kind, known)
        if not known:
            raise UsageError(f"The stage {stage} has no validation score to choose by: set data.holdout, or data.val.")
        if not metric or metric not in known:
            hint = suggest(metric or "", known)
            raise UsageError(f"The stage {stage} has these scores: {', '.join(known)}. Name one in `metric:`.{hint}")
        return metric, wanted.goal == "min" if wanted and wanted.goal else validation.lower_is_better(metric)

    def _shortfall(self, points: list[Point]) -> float:
        """Their mean score, turned so that lower is better; infinity if one has none."""
        metric, lower_is_better = self._metric(points[0].stage)
        if any(self._scheduler.results[point].status != "FINISHED" for point in points):
            return math.inf
        scores = [validation.of_its_weights(self._scheduler.runs[point], metric) for point in points]
        mean = fmean(math.nan if score is None else score for score in scores)
        return math.inf if math.isnan(mean) else mean if lower_is_better else -mean
