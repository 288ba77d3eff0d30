"""A pipeline's file, read and unfolded into the runs that it asks for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product, takewhile
from math import prod
from typing import Any

from data_modules.errors import suggest
from data_modules.secrets import redact_urls
from data_modules.stored import is_data_itself
from pipelines.config.files import default_name, read_yaml
from pipelines.config.merging import Layer, flatten, is_override, load_config, merge, merge_layers, read_layer, value_of
from pipelines.config.schema import Config, fields
from pipelines.config.validation import schema_for
from pipelines.errors import MISTAKES, UsageError
from pipelines.sweeps.search import OPTIONS, Search, is_of_search
from pipelines.training.inputs import can_take, keys_that_take_runs, kind_taken

FROM_STAGE = "stage:"
FROM_BEST = "best:"
REPEATS = ("seed", "data.fold")
MOST_RUNS = 1000
DATA_KEYS = ("data.train", "data.val", "data.test")


@dataclass(frozen=True, eq=False)
class Point:
    """One run of a stage."""

    stage: str
    varied: dict[str, Any]  # its own place in the sweep, and its input's
    config: Config
    needs: "Point | None"  # the run that it starts from
    input_key: str | None  # the setting that names that run
    layers: list[Layer]  # its settings, without those in which it only repeats another run

    @property
    def variant(self) -> str:
        """Equal for the runs that repeat each other with other seeds or folds."""
        return str({key: value for key, value in self.varied.items() if not key.endswith(REPEATS)})


Best = Callable[[str], list[Point]]  # the runs of a stage's best variant


@dataclass(frozen=True)
class Plan:
    name: str
    experiment: str
    stages: dict[str, dict[str, Any]]  # as the file and the overrides give them
    searches: dict[str, Search]  # by stage
    points: list[Point]  # each after the one that it needs
    open_stages: set[str]  # whose runs depend on scores. Their `points` only stand in, to be checked ahead

    def unfold(self, stage: str, earlier: list[Point], best: Best, trial: dict[str, Any] | None = None) -> list[Point]:
        """The stage's runs or, in a search, those of one trial."""
        values = {key: value for key, value in self.stages[stage].items() if not is_of_search(key)}
        with in_stage(stage):
            return list(_unfold(stage, values | {"experiment": self.experiment}, earlier, best, trial or {}))


def read_plan(file: str, layers: Sequence[Layer]) -> Plan:
    """`layers` are files and overrides for every stage that has their keys or, as STAGE.key=value, for one."""
    given = read_yaml(file)
    if unknown := given.keys() - {"name", "experiment", "stages"}:
        key = min(map(str, unknown))
        hint = " This is a model's preset: use `tercet train`." if "kind" in given else suggest(key, ["stages"])
        raise UsageError(
            f"{file} has the key {key}, where a pipeline has stages, and perhaps a name and an experiment.{hint}"
        )
    if not isinstance(given.get("stages"), dict) or not given["stages"]:
        raise UsageError(f"{file} must have `stages:`, each as `NAME: {{preset: ..., key: value}}`.")
    stages = {str(name): _stage(file, str(name), values) for name, values in given["stages"].items()}
    whole = {"name": given.get("name") or default_name(file), "experiment": given.get("experiment") or "tercet"}
    changes: dict[str, dict[str, Any]] = {name: {} for name in stages}
    for layer in layers:
        for key, value in read_layer(layer).items():
            if key in whole:
                whole[key] = value
                continue
            setting, chosen = _addressed(stages, key)
            is_a_list = setting.startswith(("sweep.", "search.")) and not setting.endswith((".low", ".high", ".log"))
            if is_a_list and is_override(layer):
                value = [value_of(each.strip()) for each in str(value or "null").strip("[]").split(",")]
            for name in chosen:
                changes[name][setting] = value
    for name, values in stages.items():  # a fixed value ends a sweep, or a search
        unswept = {key: values[key] for key in values if _setting_in(key) not in changes[name].keys() - {key}}
        stages[name] = merge(unswept, changes[name])

    plan = Plan(str(whole["name"])[:250], str(whole["experiment"]), stages, {}, [], set())
    for name in stages:
        _add_stage(plan, name)
    for point in plan.points:  # data from Python, by the address of its copy
        objects = [key for key, value in stages[point.stage].items() if key in DATA_KEYS and is_data_itself(value)]
        stages[point.stage] |= {key: point.config.get(key) for key in objects}
    return plan


def _add_stage(plan: Plan, stage: str) -> None:
    def any_variant(name: str) -> list[Point]:
        own = [point for point in plan.points if point.stage == name]
        return [point for point in own if point.variant == own[0].variant]

    values = plan.stages[stage]
    with in_stage(stage):
        search = Search.of(values)
    extremes = search.extremes() if search else [{}]
    points = [point for trial in extremes for point in plan.unfold(stage, plan.points, any_variant, trial)]
    if search:
        plan.searches[stage] = search
        if len(plan.points) + search.trials * len(points) // len(extremes) > MOST_RUNS:
            raise UsageError(f"A pipeline has at most {MOST_RUNS} runs: ask for fewer trials in stage {stage}.")
    takes_a_best = any(isinstance(value, str) and value.startswith(FROM_BEST) for value in values.values())
    if search or takes_a_best or any(point.needs and point.needs.stage in plan.open_stages for point in points):
        plan.open_stages.add(stage)
    plan.points.extend(points)


@contextmanager
def in_stage(name: str) -> Iterator[None]:
    """Names the stage in a mistake's message."""
    try:
        yield
    except MISTAKES as error:
        raise UsageError(f"In stage {name}: {error}") from None


def _stage(file: str, name: str, values: Any) -> dict[str, Any]:
    if not re.fullmatch(r"[\w-]{1,50}", name) or name in ("data", "model", "trainer", "cluster", "sweep", "search"):
        raise UsageError(f"In {file}, rename the stage {name}: use letters, digits and dashes, and no section's name.")
    if not isinstance(values, dict) or not isinstance(values.get("preset") or values.get("kind"), str):
        raise UsageError(f"In {file}, the stage {name} needs a `preset:`, such as bilstm/classify, or a `kind:`.")
    return {key: value for key, value in flatten(values).items() if value is not None or "." in key}


def _addressed(stages: dict[str, dict[str, Any]], key: str) -> tuple[str, list[str]]:
    """The setting that an override names, and the stages that it is for."""
    first, _, rest = key.partition(".")
    if first in stages and rest:
        return rest, [first]
    known = {name: _settings_of(name, stages) for name in stages}
    searching = [name for name, values in stages.items() if any(map(is_of_search, values))]
    if key in OPTIONS and searching:
        return key, searching
    if chosen := [name for name in stages if _setting_in(key) in known[name] or key == "cluster"]:
        return key, chosen
    keys = [prefix + setting for name in stages for setting in known[name] for prefix in ("", f"{name}.")]
    raise UsageError(f"No stage has a setting {key}.{suggest(key, keys) or ' The stages are ' + ', '.join(stages)}")


def _setting_in(key: str) -> str:
    return re.sub(r"^sweep\.|^search\.(.*?)(\.(low|high|log))?$", r"\1", key)


def _settings_of(stage: str, stages: dict[str, dict[str, Any]]) -> list[str]:
    """The keys that a stage's kind of model and of data have."""
    values = stages[stage]
    if str(values.get("preset")).startswith(FROM_BEST):
        earlier = dict(takewhile(lambda item: item[0] != stage, stages.items()))
        named = _stage_named(values["preset"])
        return _settings_of(named, earlier) if named in earlier else []
    deciding = {key: value for key, value in values.items() if key in ("kind", "data.kind")}
    with in_stage(stage):
        return [key for key, _ in fields(schema_for(merge_layers([*_preset(values), deciding]), imports_code=True))]


def _preset(values: dict[str, Any]) -> list[Layer]:
    return [values["preset"]] if "preset" in values else []


def _unfold(
    stage: str, values: dict[str, Any], earlier: list[Point], best: Best, trial: dict[str, Any]
) -> Iterator[Point]:
    winner = _winner(values, best)
    base = winner.layers if winner else _preset(values)
    fixed = {key: value for key, value in values.items() if key != "preset" and not key.startswith("sweep.")}
    axes = {key.removeprefix("sweep."): value for key, value in values.items() if key.startswith("sweep.")}
    folds = str((merge_layers(base[1:]) | fixed).get("data.folds"))
    if folds.isdecimal() and int(folds) <= MOST_RUNS and fixed.get("data.fold") is None:
        axes.setdefault("data.fold", list(range(int(folds))))
    for key, options in axes.items():
        if not isinstance(options, list) or not options or len(set(map(str, options))) < len(options):
            raise UsageError(f"The sweep of {key} must be a list of different values, such as [1, 2].")
    if len(earlier) + prod(map(len, axes.values())) > MOST_RUNS:
        raise UsageError(f"A pipeline has at most {MOST_RUNS} runs: sweep fewer values.")

    for choice in product(*axes.values()):
        own = trial | dict(zip(axes, choice, strict=True))
        config = load_config(*base, merge(fixed, own))
        layers = [*base, merge(fixed, {key: value for key, value in own.items() if key not in REPEATS})]
        input_key = _input_key(config)
        upstream: Sequence[Point | None] = _upstream(config, input_key, own, earlier, best) if input_key else [None]
        if winner and winner.needs and input_key not in fixed:
            upstream = [each for each in upstream if each and each.variant == winner.needs.variant]
        for needs in upstream:
            varied = _inherited(needs) | own if needs else own
            parts = (f"{key.rpartition('.')[2]}={_in_short(value, axes.get(key, []))}" for key, value in varied.items())
            name = "-".join([str(fixed.get("name") or stage), *parts])[:250]
            yield Point(stage, varied, config.with_value("name", name), needs, input_key, layers)


def _winner(values: dict[str, Any], best: Best) -> Point | None:
    """The run whose settings a stage takes in place of a preset, if any."""
    if not str(values.get("preset")).startswith(FROM_BEST):
        return None
    winners = best(_stage_named(values["preset"]))
    if not winners:
        raise UsageError(f"preset: {values['preset']} must name an earlier stage.")
    return winners[0]


def _stage_named(value: str) -> str:
    return value.partition(":")[2].strip()


def _inherited(point: Point) -> dict[str, Any]:
    return {key if key == "seed" else f"{point.stage}.{key}": value for key, value in point.varied.items()}


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(_spelt, value))
    return "null" if value is None else str(value)


def _in_short(value: Any, options: list[Any]) -> str:
    """A path's last part, or as many as tell it from the other options."""
    own, *others = (redact_urls(_spelt(each)).split("/") for each in [value, *options])
    parts = next((n for n in range(1, len(own)) if sum(other[-n:] == own[-n:] for other in others) <= 1), len(own))
    return "/".join(own[-parts:])[-60:]


def _input_key(config: Config) -> str | None:
    """The setting that names an earlier stage, if any."""
    keys = [key for key in keys_that_take_runs(config) if str(config.get(key)).startswith((FROM_STAGE, FROM_BEST))]
    if len(keys) > 1:
        raise UsageError(f"Only one of {' and '.join(keys)} can name a stage.")
    return keys[0] if keys else None


def _upstream(config: Config, key: str, own: dict[str, Any], earlier: list[Point], best: Best) -> list[Point]:
    """Every run of the stage that is named, or of its best variant; if both stages sweep seeds, of the same seed."""
    stage = _stage_named(config.get(key))
    offered = best(stage) if config.get(key).startswith(FROM_BEST) else earlier
    found = [point for point in offered if point.stage == stage and can_take(config, key, point.config.kind)]
    if not found:
        hint = suggest(stage, {point.stage for point in earlier} - {stage})
        raise UsageError(f"{key}={config.get(key)} must name an earlier {kind_taken(config, key)} stage.{hint}")
    if "seed" in own and "seed" in found[0].varied:
        found = [point for point in found if str(point.varied["seed"]) == str(own["seed"])]
    if not found:
        raise UsageError(f"The stage {stage} sweeps seeds too, but not {own['seed']}: give both the same.")
    return found
