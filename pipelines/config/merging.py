"""Merges presets, files and `key=value` overrides, left to right, into validated settings."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from data_modules.secrets import redact_urls
from data_modules.settings import DataSettings, hub_defaults, idle_hub_settings
from pipelines.config.files import default_name, read_yaml
from pipelines.config.kinds import kind_of
from pipelines.config.schema import AUTO, Config
from pipelines.config.validation import SECTIONS, data_section, nest, validate
from pipelines.errors import UsageError

LIMITS = {"trainer.max_steps", "trainer.max_epochs"}
_IN_EVERY_RECORD = {"train", "config", "split", "revision", "batch_size", "cache", "workers"}  # of the data

Layer = str | Path | Mapping[str, Any]


def load_config(*layers: Layer) -> Config:
    """A layer is a preset's name, a YAML file, `key=value`, or a mapping, nested or with dotted keys.

    A user's own module or DataModule is imported, so that its arguments can be checked.
    """
    return validate(merge_layers(layers), imports_code=True)


def recorded_config(*layers: Layer) -> Config:
    """`load_config` for a run's record, which imports none of the code that the record names."""
    config = validate(merge_layers(layers), imports_code=False)
    names_test_data = "data.test" in merge_layers(layers[1:])
    if names_test_data and isinstance(config.data, DataSettings):
        config.data.refuse_idle()
    return config


def merge_layers(layers: Iterable[Layer]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    overrides: dict[str, Any] = {}  # neighbouring ones are one layer, so that both limits can be set together
    for layer in layers:
        values = read_layer(layer)
        if is_override(layer):
            overrides |= values
            continue
        merged = merge(merge(merged, overrides), values)
        overrides = {}
        if "kind" in values and not isinstance(layer, Mapping):
            merged["name"] = values.get("name") or default_name(str(layer))
    return merge(merged, overrides)


def is_override(layer: Layer) -> bool:
    return isinstance(layer, str) and "=" in layer and not Path(layer[:255]).is_file()


def read_layer(layer: Layer) -> dict[str, Any]:
    """Its values, by their dotted keys."""
    if isinstance(layer, Mapping):
        return _up_to_date(flatten(layer))
    if is_override(layer):
        key, _, text = str(layer).partition("=")
        return {key.strip(): value_of(text)}
    loaded = read_yaml(str(layer))
    if "stages" in loaded:
        raise UsageError(f"{layer} is a pipeline: use `tercet run {layer}`.")
    if "payoffs" in loaded:
        raise UsageError(f"{layer} is a game: use `tercet game {layer}`.")
    return {key: value for key, value in flatten(loaded).items() if value is not None or key not in SECTIONS}


def value_of(text: str) -> str | None:
    return None if text == "null" else text


def merge(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    def is_lifted(key: str) -> bool:
        if key in LIMITS:
            return any(later.get(limit) for limit in LIMITS)
        replaces_its_section = any(key.startswith(f"{other}.") for other in later)  # as cluster=null does
        return key == "cluster" or replaces_its_section

    return {key: value for key, value in earlier.items() if not is_lifted(key)} | _left_behind(earlier, later) | later


def _left_behind(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Resets the settings that described a data set on the Hub, if the later layer replaces it with other data."""
    before = data_section(earlier)
    idle = idle_hub_settings(data_section(earlier | later)).keys() - idle_hub_settings(before).keys()
    return {f"data.{name}": value for name, value in hub_defaults(idle - data_section(later).keys(), before).items()}


def _up_to_date(values: dict[str, Any]) -> dict[str, Any]:
    """A run's record, which is known by its having every setting, may come from an earlier version."""
    data = data_section(values)
    if not (data.keys() >= _IN_EVERY_RECORD and data["train"] and "kind" in values):
        return values
    settings = kind_of(values["kind"], data.get("kind")).data
    if not issubclass(settings, DataSettings):
        return values
    return values | {f"data.{name}": value for name, value in settings.of_record(data).items()}


def changes(before: Config, after: Config) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that differs."""
    old = settings_of(before)
    return {key: (old.get(key), value) for key, value in settings_of(after).items() if value != old.get(key)}


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if _is_a_section(value) and (value or not prefix):  # an empty section is nothing, an empty value a value
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = _as_text(value)
    return flat


def _is_a_section(value: Any) -> bool:
    """A DatasetDict is a mapping too, and is one setting's value."""
    return isinstance(value, Mapping) and not type(value).__module__.startswith("datasets.")


def _as_text(value: Any) -> Any:
    """From Python, a setting may be a path, or a class or a function itself."""
    if inspect.isclass(value) or inspect.isfunction(value):
        return f"{value.__module__}:{value.__qualname__}"
    return str(value) if isinstance(value, Path) else value


def settings_of(config: Config) -> dict[str, Any]:
    """Plain values, by their dotted keys."""
    return flatten(config.model_dump(mode="json")) | dict.fromkeys(config.open_keys, AUTO)


def with_chosen(config: Config, values: Mapping[str, Any]) -> Config:
    """Takes those of the `values` whose settings are still open."""
    taken = {key: value for key, value in values.items() if key in config.open_keys}
    return validate(settings_of(config) | taken, imports_code=True) if taken else config


def for_the_record(config: Config) -> dict[str, Any]:
    """Plain values, with no secret."""
    return nest(without_secrets(settings_of(config)))


def without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(without_secrets, value))
    return redact_urls(value) if isinstance(value, str) else value
