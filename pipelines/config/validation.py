"""From merged values to a `Config`, or to one line that names the mistake."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from data_modules.errors import suggest
from data_modules.settings import DataSettings
from data_modules.text.settings import ROW
from pipelines.config import signatures, user_code
from pipelines.config.custom import CustomDataSettings, CustomModelSettings
from pipelines.config.kinds import is_import_path, kind_of
from pipelines.config.schema import AUTO, Config, fields
from pipelines.errors import UsageError

SECTIONS = ("data", "model", "trainer")


def schema_for(flat: Mapping[str, Any], imports_code: bool) -> type[Config]:
    kind = kind_of(flat.get("kind"), flat.get("data.kind"))
    data, model = kind.data, kind.model
    if imports_code and is_import_path(flat["kind"]):
        from lightning import LightningDataModule, LightningModule

        module = user_code.find_class("kind", flat["kind"], LightningModule)
        model = signatures.settings_class(module, CustomModelSettings, ["seed", *getattr(data, "shape_names", ())])
        if data is CustomDataSettings:
            datamodule = user_code.find_class("data.kind", flat["data.kind"], LightningDataModule)
            data = signatures.settings_class(datamodule, CustomDataSettings, ["seed"])
    return Config[data, model]  # type: ignore[valid-type]


def validate(flat: Mapping[str, Any], imports_code: bool) -> Config:
    schema = schema_for(flat, imports_code)
    is_custom = is_import_path(flat["kind"])
    kind = kind_of(flat["kind"], flat.get("data.kind"))
    defaults: dict[str, Any] = {}
    open_keys = [key for key in kind.may_be_open if flat.get(key) == AUTO]
    flat = {key: value for key, value in flat.items() if key not in open_keys}
    if "trainer.max_steps" in open_keys:
        defaults["trainer.max_steps"] = 1  # which has no default to stand in
    if is_custom and imports_code:
        defaults |= _defaults_for_a_users_module(flat)
    values = {key: value for key, value in (defaults | dict(flat)).items() if (key, value) != ("cluster", None)}
    known = dict(fields(schema))
    for key in values:
        within_a_value = is_custom and ".".join(key.split(".")[:2]) in known  # a user's argument may be a mapping
        if key not in known and not within_a_value and not (is_custom and not imports_code):
            raise UsageError(f"There is no setting {key}.{_nearest(key, known)}")
    config = _construct(schema, _with_objects_stored(values))
    if imports_code and isinstance(config.data, DataSettings) and config.data.train:
        config.data.refuse_idle()
    return config.leaving_open(open_keys)


def data_section(flat: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("data."): value for key, value in flat.items() if key.startswith("data.")}


def _with_objects_stored(flat: dict[str, Any]) -> dict[str, Any]:
    """Done before validating, so that no message quotes the data, and an error in its generator comes as it is."""
    settings = kind_of(flat["kind"], flat.get("data.kind")).data
    if not issubclass(settings, DataSettings):
        return flat
    return flat | {f"data.{name}": value for name, value in settings.with_objects_stored(data_section(flat)).items()}


def _construct(schema: type[Config], values: dict[str, Any]) -> Config:
    try:
        return schema(**{section: {} for section in SECTIONS} | nest(values))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(map(str, error["loc"][:2]))
        if error["type"] == "missing":
            raise UsageError(f"{key} has no default: set it.") from None
        message = error["msg"].removeprefix("Value error, ")
        choices = str(error.get("ctx", {}).get("expected", "")).split("'")[1::2]
        subject = f"{key}={values[key]}" if key in values and not key.startswith("cluster.") else key or "Settings"
        hint = suggest(str(error["input"]), choices)
        raise UsageError(f"{subject}: {message[0].lower()}{message[1:]}.{hint}") from None


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[name] = value
    return nested


def _nearest(key: str, known: Collection[str]) -> str:
    by_last_part = {name.rpartition(".")[2]: name for name in known}
    last_part = key.rpartition(".")[2]
    misplaced = last_part in by_last_part or "." not in key
    hint = suggest(last_part, by_last_part) if misplaced else suggest(key, list(known))
    return hint or " `tercet presets NAME` lists them all."


def _defaults_for_a_users_module(flat: Mapping[str, Any]) -> dict[str, Any]:
    """A plain module gets the validation data, and the labels, that it asks for."""
    from lightning import LightningModule

    module = user_code.find(flat["kind"])
    if getattr(module, "scores_whole_splits", False):  # it is built on Tercet's own base
        return {}
    holdout = 0 if module.validation_step is LightningModule.validation_step else 0.1
    if flat.get("data.benchmarks") and flat["data.kind"] == "corpus":
        raise UsageError("data.benchmarks scores word2vec's vectors, and no other module: leave it out.")
    by_kind: dict[str, dict[str, Any]] = {
        "images": {"data.holdout": holdout, "data.conditional": "classes" in signatures.parameters(module)},
        "labelled": {"data.holdout": holdout},
        "sequences": {"data.holdout": holdout},
        "corpus": {"data.holdout": holdout, "data.batch_size": 8 * ROW},
    }
    return by_kind.get(flat["data.kind"], {})
