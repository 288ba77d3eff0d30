"""`tercet compare`."""

import json
from collections.abc import Sequence
from pathlib import Path

from data_modules.console import say
from pipelines.errors import UsageError
from pipelines.sweeps.grouping import Comparison, group
from pipelines.sweeps.overview import refresh
from pipelines.sweeps.ranking import ranked
from pipelines.tracking import catalog
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store


def compare(*references: str | Path, port: int = 5000, metrics: Sequence[str] = ()) -> Comparison:
    """Of runs, and of pipelines' runs, the best first: by the first of the `metrics`, or else on validation data.

    The link is to the tracking server, or to `tercet ui` on `port`.
    """
    runs = list({run.id: run for reference in references for run in catalog.find_all(reference)}.values())
    finished = [run for run in runs if run.record.status == "FINISHED"]
    for run in runs:
        run.require_record()
        if run not in finished:
            say(f"Leaving out {run.record.config['name']} ({run.id[:8]}), which is {run.record.status}.")
    if not finished:
        raise UsageError("None of these runs has finished, so there are no scores to compare.")
    return ranked(group(finished), metrics, link(finished, port))


def link(runs: Sequence[Run], port: int = 5000) -> str | None:
    store = Store.current()
    try:
        store.check()
    except UsageError as error:
        say(f"No link: {error}")
        return None
    refresh(store)
    here = [run for run in runs if run.record.store == store.label and not run.outside]
    if len(here) < len(runs):
        say("The link leaves out the runs that another store tracks.")
    experiments = [store.experiment_id(name) for name in dict.fromkeys(run.record.config["experiment"] for run in here)]
    runs_part, experiments_part = (
        json.dumps(ids, separators=(",", ":")) for ids in ([run.id for run in here], experiments)
    )
    return store.page("compare-runs", port, runs=runs_part, experiments=experiments_part) if here else None
