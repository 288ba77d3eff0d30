"""Opens a run's model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_modules.console import say
from pipelines.cluster import gpus
from pipelines.config import construction, roles, user_code
from pipelines.config.kinds import kind_of
from pipelines.config.merging import Layer, changes, recorded_config
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.isolation import StoredCode, import_object
from pipelines.tracking import catalog, checkpoints
from pipelines.tracking.run import Run
from pipelines.tracking.trust import require_trust

if TYPE_CHECKING:
    from data_modules.base import DataModule


def load(run: str | Path) -> Any:
    """The run's LightningModule, on the CPU: its final weights, or else its newest checkpoint's."""
    return model_of(catalog.find(run))


def model_of(run: Run) -> Any:
    config = recorded_config(run.record.config)
    find = _code_of(run, config)
    return construction.restore_model(config, checkpoints.read(checkpoints.weights_file(run)), find)


def on_the_best_device(runs: list[Run]) -> Any:
    """The one run's model, or the ensemble of several."""
    if len(runs) > 1:
        return import_object(str(_ensemble_of(runs[0])))(runs)
    return model_of(runs[0]).to(gpus.best_device())


def members(reference: str | Path) -> list[Run]:
    """One run or, for an ensemble, those of a list with commas or those of a pipeline that can be averaged."""
    reference = str(reference)
    is_list = "," in reference and all(run.record.config["name"] != reference for run in Run.all())
    runs = []
    for part in reference.split(",") if is_list and not Path(reference[:255]).exists() else [reference]:
        found = catalog.find_all(part.strip())
        runs += [run for run in found if _ensemble_of(run)] or found
    if len(runs) > 1:
        kinds = sorted({run.record.config["kind"] for run in runs})
        if len(kinds) > 1 or not _ensemble_of(runs[0]):
            raise UsageError(f"Runs of {' and '.join(kinds)} can't be averaged: name one run.")
        say(f"Averaging {len(runs)} runs.")
    return runs


def with_overrides(run: Run, overrides: Iterable[Layer], allowed: set[str]) -> Config:
    """The run's settings, with overrides of the `allowed` keys."""
    config = recorded_config(run.record.config, *overrides)
    changed = changes(recorded_config(run.record.config), config).keys()
    idle = changed - allowed
    if idle:
        raise UsageError(f"{min(idle)} has no bearing on what this command does with a trained model: leave it out.")
    if "data.text_column" in changed:  # which the first release's rules ignore in some files
        config = config.changed("data", legacy=False)
    return config


def for_reading(run: Run, overrides: Iterable[Layer] = ()) -> Config:
    """The run's settings, with overrides of those that say how an input is read."""
    return with_overrides(run, overrides, roles.keys_with(run.record.config, "reading"))


def require_same_columns(configs: list[Config]) -> None:
    """An ensemble's members are all given one text."""
    if len({getattr(config.data, "text_column", None) for config in configs}) > 1:
        raise UsageError("These runs read different columns: set data.text_column, to give them all the same.")


def require_its_data(run: Run, data: "DataModule") -> None:
    provenance = run.record.provenance
    if not provenance:
        raise UsageError(f"{run.reference} doesn't record its training data: name the run, or set data.test.")
    if data.fingerprint != provenance["data"]["fingerprint"]:
        raise UsageError(f"{data.settings.train} isn't the data that run {run.id} was trained on: set data.train.")


def _ensemble_of(run: Run) -> str | None:
    settings = run.record.config
    return kind_of(settings["kind"], settings["data"].get("kind")).ensemble


def _code_of(run: Run, config: Config) -> Callable[[str], Any]:
    """What imports the model's code. Weights belong to the code that trained them, whatever has been edited since."""
    paths = construction.code_of_model(config)
    require_trust(run, paths)
    stored = run.users_sources() if run.is_own and paths else {}
    present = user_code.sources(paths).texts() if stored else {}
    found_all = all(user_code.sources([path]).paths for path in paths) if stored else True
    if found_all and present.items() <= stored.items():
        return user_code.find
    return StoredCode.of(stored).import_object
