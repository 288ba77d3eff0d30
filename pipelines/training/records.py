"""What a run's record is given when the run is made and each time that it starts."""

import json
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from data_modules.cache import atomic_file, digest
from data_modules.console import say
from data_modules.secrets import redact, redact_urls
from pipelines.config import construction
from pipelines.config.files import as_yaml
from pipelines.config.merging import flatten, for_the_record
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.tracking import catalog, provenance
from pipelines.tracking.run import Record, Run
from pipelines.tracking.store import Store
from pipelines.training import inputs
from pipelines.training.continuation import Continuation

if TYPE_CHECKING:
    from data_modules.base import DataModule


@contextmanager
def new_run(config: Config, store: Store, reproduces: Run | None = None, extends: Run | None = None) -> Iterator[Run]:
    """It counts as alive until the block ends."""
    own_files = list(construction.sources(config).paths.values())
    links = {"reproduces": reproduces, "extends": extends}
    references = {name: other.reference for name, other in links.items() if other}
    with new_record(for_the_record(config), store, own_files, **references) as run:
        run.keep_sources(provenance.sources_of_run(config))
        run.log_tags({"tercet.repeatable": str(config.deterministic).lower()})
        run.log_tags({f"tercet.{name}": other.id for name, other in links.items() if other})
        if config.init:
            with suppress(UsageError):  # an extension no longer needs it
                run.log_tags({"tercet.init": catalog.find_again(config.init).id})
        if extends and not extends.outside:
            extends.log_tags({f"tercet.extended_by.{run.id}": config.name})
        yield run


def new_record(
    settings: dict[str, Any], store: Store, own_files: Sequence[Path] = (), **fields: Any
) -> AbstractContextManager[Run]:
    record = Record(uuid4().hex, time.time(), store.label, settings, **fields)
    if not store.is_file:
        info = store.create_run(settings["experiment"], settings["name"])
        record.id = info.run_id
        if store.is_server:
            record.link = store.page(f"experiments/{info.experiment_id}/runs/{record.id}")
    tags = {"tercet.kind": settings["kind"], "mlflow.source.git.commit": provenance.git_commit(own_files)}
    tags |= {
        "mlflow.source.name": settings["kind"] if own_files else f"tercet {settings['kind']}",
        "mlflow.source.type": "LOCAL",
    }
    return Run.created(record, tags)


def describe(config: Config, data: "DataModule", continuation: Continuation | None) -> dict[str, Any]:
    """The provenance of this start. Once there is a checkpoint, the run in `init` may be gone."""
    if not (config.init and continuation and continuation.checkpoint):
        return provenance.describe(config, data, inputs.fingerprints(config))
    recorded = (continuation.earlier.record.provenance or {})["data"]
    fingerprints = inputs.fingerprints(config.with_value("init", None)) | {"init": recorded.get("init")}
    return provenance.describe(config, data, fingerprints)


def inputs_hash(config: Config, data: "DataModule", fingerprints: dict[str, str]) -> str:
    """Of all the data and files that the scores depend on.

    Other runs that this one starts from are left out: they are compared by their settings, and so may be repeats.
    """
    from_files = {}
    for key in inputs.keys_that_take_runs(config):
        name = key.rpartition(".")[2]
        if config.get(key) and not catalog.on_disk(config.get(key)):
            from_files[name] = fingerprints[name]
    return digest(data.fingerprints(), from_files, inputs.scoring_fingerprints(config))


def record_start(run: Run, config: Config, data: "DataModule", now: dict[str, Any], steps: int | None) -> None:
    """`now` is the provenance of this start."""
    record = run.record
    for abandoned in run.artifacts.rglob(".*.partial"):  # by a start that was killed
        abandoned.unlink()
    settings = for_the_record(_with_copies_named(config, data))
    if record.provenance is None:
        run.log("params", params={key: str(value) for key, value in flatten(settings).items() if value is not None})
        run.log_artifact("provenance.json", json.dumps(now, indent=2))
        run.log_tags(flatten({part: now[part] for part in ("data", "code", "hardware")}, "tercet."))
        if data.notices:
            run.log_artifact("data-notices.txt", "\n".join(map(redact, data.notices)) + "\n")

    all_inputs = inputs_hash(config, data, now["data"])
    if record.recipe and record.expects != digest(all_inputs, now["code"]["sha256"]):
        say("The data or the code has changed since the pipeline began, so it won't reuse this run.")
        run.update(recipe=None)
    first = record.provenance or now
    run.update(config=settings, next_config=None, planned_steps=steps, inputs=all_inputs, provenance=first)
    _record_sources(run, config)
    run.log_artifact("config.yaml", as_yaml(settings))
    run.log_tags({"tercet.host": socket.gethostname()})
    save_preview(data, run.folder / "data.png")


def save_preview(data: "DataModule", path: Path) -> None:
    """It shows the data itself, so it is no artifact."""
    picture = data.preview()
    if picture is None:
        return
    with atomic_file(path) as file:
        picture.save(file, "PNG", compress_level=1)
    say(f"Some examples, as the model gets them: {path}")


def _with_copies_named(config: Config, data: "DataModule") -> Config:
    """A URL loses its query in the record, and must still lead to the right copy in the cache."""
    for key, address in config.data.addresses.items():
        if redact_urls(address) != address:
            config = config.with_value(key, data.source_of(key.removeprefix("data.")).recorded_address)
    return config


def _record_sources(run: Run, config: Config) -> None:
    sources = provenance.sources_of_run(config)
    run.keep_sources(sources)
    run.log_artifact("source.json", json.dumps(provenance.hashes(sources), indent=2))
    if config.upload_source:
        for name, text in sources.items():
            with run.artifact(f"source/{name}") as file:
                file.write(text)
