"""What a pipeline's run is made from, by which an earlier one is reused."""

from typing import NamedTuple

from data_modules.cache import digest
from pipelines.cluster import devices, slurm
from pipelines.config import construction, roles
from pipelines.config.merging import settings_of
from pipelines.config.schema import Config
from pipelines.sweeps.plan import Point, in_stage
from pipelines.tracking import provenance
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from pipelines.training import inputs, lifecycle, records


class Recipe(NamedTuple):
    config: Config  # with its paths located, and without the run that it needs, which may not exist yet
    key: str  # equal for runs with the same settings, data, inputs and code
    expects: str  # of the files and the code alone, which may change before the run's turn comes


class Recipes(dict[Point, Recipe]):
    def __missing__(self, point: Point) -> Recipe:
        config = point.config.with_value(point.input_key, None) if point.input_key else point.config
        with in_stage(point.stage):
            config = inputs.with_init_located(inputs.located(config.located()))
        by_content_or_idle = roles.keys_with(config, "input", "incidental")
        settings = {key: value for key, value in settings_of(config).items() if key not in by_content_or_idle}
        fingerprints = inputs.fingerprints(config)
        all_inputs = records.inputs_hash(config, construction.new_data(config), fingerprints)
        expects = digest(all_inputs, provenance.code_hash(config))
        upstream = self[point.needs].key if point.needs else None
        self[point] = Recipe(config, digest(settings, expects, fingerprints, point.input_key, upstream), expects)
        return self[point]


def check_ahead(point: Point, config: Config) -> None:
    """All that can be checked before training, which on a cluster's login node leaves the data's content out."""
    with in_stage(point.stage):
        if config.cluster:
            construction.check_code(config)
            slurm.check(devices.for_cluster(config))
        else:
            lifecycle.prepare(devices.for_this_machine(config))


def reusable(keys: set[str], store: Store) -> dict[str, list[Run]]:
    """This store's runs with these recipes, the newest first, without the deleted ones."""
    runs = [run for run in Run.all() if run.record.recipe in keys and run.record.store == store.label]
    deleted = store.deleted(runs)
    found: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: -run.record.created):
        if run.id not in deleted:
            found.setdefault(str(run.record.recipe), []).append(run)
    return found
