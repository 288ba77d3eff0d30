"""What MLflow's own pages show of a run besides its values: its data, its pictures over time, and its model."""

import json
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

from pipelines.tracking.database import as_path
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store

THUMBNAIL_SIDE = 256
_PICTURE_AT_A_STEP = re.compile(r"(?P<key>[\w-]+)/step-(?P<step>\d+)\.png")


def send_file(store: Store, run: Run, root: str, name: str) -> None:
    """One of the run's artifacts, to their `root` in the store.

    A picture at a step also gets the names that the image charts look for.
    """
    path = run.artifacts / name
    _put(store, root, name, path)
    if found := _PICTURE_AT_A_STEP.fullmatch(name):
        from PIL import Image

        step = int(found["step"])
        stem = f"images/{found['key']}+step+{step}+timestamp+{int(run.record.created * 1000) + step}+{run.id}"
        _put(store, root, f"{stem}.png", path)
        with Image.open(path) as picture, tempfile.NamedTemporaryFile() as thumbnail:
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            picture.save(thumbnail.name, "WEBP")
            _put(store, root, f"{stem}+compressed.webp", Path(thumbnail.name), may_link=False)
        store.client.set_tag(run.id, "mlflow.loggedImages", "true")


def _put(store: Store, root: str, name: str, path: Path, may_link: bool = True) -> None:
    """Where the store is on the same disk, the file gets a second name in place of a copy."""
    if may_link and root.startswith("file:"):
        target = as_path(root) / name
        draft = target.with_name(f".{uuid4().hex}.partial")
        with suppress(OSError):
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.hardlink_to(path)
            draft.replace(target)
            draft.unlink(missing_ok=True)  # which stays if the two were one file already
            return
    with tempfile.TemporaryDirectory() as scratch:
        (renamed := Path(scratch, PurePosixPath(name).name)).symlink_to(path)
        _repository(store, root).log_artifact(str(renamed), str(PurePosixPath(name).parent).strip(".") or None)


def describe_data(store: Store, run: Run) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    record = run.record
    data = record.config["data"]
    address = data.get("train") or data["kind"]
    name = address.partition("?")[0].rstrip("/").rpartition("/")[2][:200] or "data"
    fingerprint = (record.provenance or {}).get("data", {}).get("fingerprint") or "unknown"
    source_type, source = ("http", {"url": address}) if address.startswith("http") else ("local", {"uri": address})
    dataset = Dataset(name, fingerprint[:8], source_type, json.dumps(source))
    store.client.log_inputs(run.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def list_model(store: Store, run: Run) -> None:
    """In the Models tab. Doing it again after a failure lists it once."""
    from mlflow.entities import LoggedModelOutput

    folder = run.artifacts / "model"
    if not (folder / "MLmodel").exists():
        return
    client = store.client
    info = client.get_run(run.id).info
    result = run.result()
    name = re.sub(r"[/:.%\"']", "_", run.record.config["name"])
    model = next(iter(_models_of(store, info)), None) or client.create_logged_model(info.experiment_id, name, run.id)
    if model.status == "READY":
        return
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        _put(store, model.artifact_location, path.relative_to(folder).as_posix(), path)
    client.log_outputs(run.id, [LoggedModelOutput(model.model_id, result.steps)])
    client.finalize_logged_model(model.model_id, "READY")


def purge(store: Store, run: Run) -> None:
    """A server only marks the run as deleted, until its owner runs `mlflow gc`."""
    info = store.info(run.id)
    if not info:
        return
    models = _models_of(store, info)
    for model in models:
        store.client.delete_logged_model(model.model_id)
    if info.lifecycle_stage == "active":
        store.client.delete_run(run.id)
    if store.is_server:
        return
    tables = store.client._tracking_client.store
    for model in models:
        tables._hard_delete_logged_model(model.model_id)
    tables._hard_delete_run(run.id)
    for root in (info.artifact_uri, *(model.artifact_location for model in models)):
        if root.startswith(f"{store.artifact_root}/"):
            shutil.rmtree(as_path(root).parent, ignore_errors=True)


def _models_of(store: Store, info: Any) -> list[Any]:
    return store.client.search_logged_models([info.experiment_id], f"source_run_id = '{info.run_id}'")


def _repository(store: Store, root: str) -> Any:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(root, store.uri)
