"""Puts a comparison's groups in order, and says whether the first one's lead means anything."""

import math
from collections.abc import Sequence

from pipelines.config.kinds import final_scores
from pipelines.sweeps import validation
from pipelines.sweeps.grouping import Comparison, Group


def ranked(groups: Sequence[Group], metrics: Sequence[str] = (), link: str | None = None) -> Comparison:
    """Each kind by the first of the `metrics` that it has, or else by its validation score."""
    comparison = Comparison([], link)
    for kind in dict.fromkeys(group.kind for group in groups):
        own = [group for group in groups if group.kind == kind]
        metric = _metric(own, metrics)
        if metric and len(own) > 1:
            own.sort(key=lambda group: _shortfall(group, metric))
            comparison.verdicts[kind] = _verdict(own, metric)
        comparison.groups += own
    return comparison


def _metric(groups: list[Group], wanted: Sequence[str]) -> str | None:
    kind = groups[0].kind
    known = {name for group in groups for name in group.metrics}
    deciding = validation.deciding_metric(kind, known)
    candidates = [*wanted, f"best_{deciding}", str(deciding), *final_scores(kind, known)]
    return next((name for name in candidates if name in known), None)


def _shortfall(group: Group, metric: str) -> float:
    if metric not in group.metrics or math.isnan(mean := group.metrics[metric].mean):
        return math.inf
    return mean if validation.lower_is_better(metric) else -mean


def _verdict(groups: list[Group], metric: str) -> str:
    """Marks the best group too."""
    best, second = groups[:2]
    lead = _shortfall(second, metric) - _shortfall(best, metric)
    if len({group.data for group in groups}) > 1:
        return f"Sorted by {metric}. These runs differ in their data or their answers, so none is the winner."
    best.is_best = True
    spreads = [group.metrics[metric].std for group in (best, second) if metric in group.metrics]
    known = [spread for spread in spreads if spread is not None]
    verdict = f"* {best.name} is best by {metric}"
    if not math.isfinite(lead):
        return f"{verdict}."
    if not known:
        return f"{verdict}, by {lead:.2g}. With one seed each, that may be chance."
    if lead <= max(known):
        return f"{verdict}, but its lead of {lead:.2g} is within the seeds' spread of {max(known):.2g}."
    return f"{verdict}, by {lead:.2g}; the seeds' spread is {max(known):.2g}."
