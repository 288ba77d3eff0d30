"""What a model starts from besides its data: the settings with the role "input", which name a file or another run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_modules import sources
from data_modules.paths import check, expanded, walk
from lit_modules.settings import MismatchError
from pipelines.config import construction, roles
from pipelines.config.kinds import Input, is_import_path
from pipelines.config.merging import flatten, for_the_record
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.isolation import import_object
from pipelines.tracking import catalog, checkpoints

if TYPE_CHECKING:
    from data_modules.base import DataModule


def keys_that_take_runs(config: Config) -> list[str]:
    return ["init", *config.traits.inputs]


def kind_taken(config: Config, key: str) -> str:
    return config.kind if key == "init" else config.traits.inputs[key].kind


def can_take(config: Config, key: str, kind: str) -> bool:
    """Whether a run of this `kind` can be the setting's value. One user's module may start from another."""
    wanted = kind_taken(config, key)
    return kind == wanted or (is_import_path(kind) and is_import_path(wanted))


def located(config: Config) -> Config:
    """With a run's id in place of its name, and paths that hold in any working folder."""
    for key, wanted in config.traits.inputs.items():
        if address := config.get(key):
            config = config.with_value(key, _locate(key, address, wanted))
    if getattr(config.data, "vectors_encoding", None) and not Path(config.get("model.vectors") or "").is_file():
        raise UsageError("data.vectors_encoding is for a file in model.vectors, and there is none: leave it out.")
    return config


def with_init_located(config: Config) -> Config:
    """Apart from the others, since a resumed run no longer needs it."""
    if not config.init:
        return config
    if config.traits.init_file and expanded(config.init).is_file():
        return config.with_value("init", check("init", config.init))
    try:
        run = catalog.find(config.init)
    except UsageError as error:
        raise UsageError(f"init={config.init}: {error}") from None
    kind = run.record.config["kind"]
    if not can_take(config, "init", kind):
        raise UsageError(f"init={config.init} is a {kind} run, from which a {config.kind} run can't start.")
    checkpoints.weights_file(run)
    return config.with_value("init", run.reference)


def fingerprints(config: Config) -> dict[str, str]:
    """Of the inputs that the weights depend on, by the last part of their keys."""
    files = {key.rpartition(".")[2]: _file(config, key) for key in keys_that_take_runs(config) if config.get(key)}
    return {name: sources.fingerprint({name: str(file)}) for name, file in files.items()}


def scoring_fingerprints(config: Config) -> dict[str, str]:
    """Of the model's other inputs, which only its scores depend on."""
    found = {}
    for key in sorted(roles.keys_with(config, "input") - set(keys_that_take_runs(config))):
        if key.startswith("model.") and (place := config.get(key)) and Path(place).exists():
            found[key] = sources.fingerprint({file.removeprefix(place): file for file in sorted(walk(place))})
    return found


def arguments(config: Config) -> dict[str, Any]:
    """What the model's constructor is given."""
    found: dict[str, Any] = {}
    for key, wanted in config.traits.inputs.items():
        if config.get(key):
            file = _file(config, key)
            is_the_users = file == Path(config.get(key))  # a run's artifact is written in one way only
            found |= import_object(wanted.read)(file, config.data if is_the_users else None)
    return found


def new_model(config: Config, data: "DataModule") -> Any:
    return construction.new_model(config, data.shape, arguments(config))


def take_first_weights(config: Config, data: "DataModule", model: Any) -> None:
    """From the run in `init`."""
    from pipelines.training import warm_start

    file = _file(config, "init")
    is_a_run = file != Path(str(config.init))
    checkpoint = checkpoints.read(file) if is_a_run else import_object(str(config.traits.init_file))(file, config.data)
    try:
        if hasattr(model, "start_from"):
            model.start_from(checkpoint)
        else:
            warm_start.start_from(model, checkpoint, data.shape)
    except MismatchError as error:
        if is_a_run:
            raise UsageError(f"Can't start from run {config.init}: {error}.{_other_settings(config)}") from None
        raise UsageError(f"Can't start from {config.init}: {error}.") from None


def _other_settings(config: Config) -> str:
    theirs = flatten(catalog.find_again(str(config.init)).record.config)
    ours = flatten(for_the_record(config))
    unrelated = roles.keys_with(config, "scoring")
    keys = [key for key in ours if key.startswith("model.") or key.removeprefix("data.") in _shape_keys(config)]
    differing = [key for key in keys if key in theirs and theirs[key] != ours[key] and key not in unrelated]
    listed = " ".join(f"{key}={'null' if theirs[key] is None else theirs[key]}" for key in differing)
    return f" It has {listed}" if listed else " Its data may have had another size, or other channels."


def _shape_keys(config: Config) -> tuple[str, ...]:
    return *getattr(config.data, "shape_names", ()), "conditional"


def _locate(key: str, address: str, wanted: Input) -> str:
    if "://" in address:
        raise UsageError(f"{key}={address} must be one file on this machine, or a {wanted.kind} run.")
    if expanded(address).is_file():
        return check(key, address)
    try:
        run = catalog.find(address)
    except UsageError as error:
        if "/" in address and not address.startswith(("models:", "runs:")):
            check(key, address)  # which suggests a near path
        raise UsageError(f"{key}={address} is no file. {error}") from None
    if run.record.config["kind"] != wanted.kind or run.record.status != "FINISHED":
        raise UsageError(f"{key}={address} must be a finished {wanted.kind} run, or a file.")
    return run.reference


def _file(config: Config, key: str) -> Path:
    address = config.get(key)
    if Path(address).is_absolute() and not Path(address).is_dir():
        return Path(address)
    if key == "init":
        return checkpoints.weights_file(catalog.find_again(address))
    return catalog.find_again(address).artifacts / config.traits.inputs[key].artifact
