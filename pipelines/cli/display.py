"""What the command line prints."""

import json
import shlex
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_modules.cache import home
from data_modules.console import printable
from data_modules.secrets import HIDDEN
from pipelines.cluster import slurm
from pipelines.config.files import as_yaml
from pipelines.config.kinds import final_scores
from pipelines.config.merging import for_the_record
from pipelines.config.schema import Config, fields
from pipelines.tables import table
from pipelines.tracking.run import Result, Run

if TYPE_CHECKING:
    from pipelines.diagnosis.checks import Check
    from pipelines.models.gan.equilibrium import Equilibrium
    from pipelines.models.gan.games import Solution
    from pipelines.sweeps.runner import PipelineResult


def runs(found: list[dict[str, Any]]) -> str:
    if not found:
        return "No runs yet."
    rows = [("RUN", "NAME", "STATUS", "STARTED", "METRICS")]
    for run in found:
        rows.append((run["run_id"], run["name"], run["status"], run["started"][:16].replace("T", " "), _remark(run)))
    return table(rows)


def _remark(run: dict[str, Any]) -> str:
    if run["error"] and run["status"] in ("FAILED", "KILLED"):
        return run["error"].strip().rpartition("\n")[2][:300]
    scores = _in_brief(run["kind"], run["metrics"])
    if "step" not in run:
        return scores
    left = "" if run["seconds_left"] is None else f", {timedelta(seconds=run['seconds_left'])} left"
    return f"step {run['step']}/{run['steps'] or '?'}, {run['rate']}{left}  {scores}"


def checks(found: "list[Check]") -> str:
    rows = [("ok" if check.ok else "FAILED", check.name, check.detail) for check in found]
    failed = sum(not check.ok for check in found)
    return f"{table(rows)}\n\n{f'{failed} of {len(found)} checks failed.' if failed else 'Ready to train.'}"


def annotated(config: Config) -> str:
    """The config as YAML that `train` reads, with each setting's help as a comment."""
    helps = dict(fields(type(config)))
    lines = []
    for section, values in for_the_record(config).items():
        if section in helps:
            lines.append(_commented(section, values, helps[section].description))
        elif values is not None:
            lines.append(f"{section}:")
            lines += [
                _commented(name, value, helps[f"{section}.{name}"].description, "  ") for name, value in values.items()
            ]
    return "\n".join(lines)


def _commented(name: str, value: Any, comment: str | None, indent: str = "") -> str:
    plain = as_yaml({name: value}).strip()
    entry = plain if "\n" not in plain else f"{name}: {json.dumps(value)}"
    return f"{indent + entry:<28}  # {comment}"


def result(result: Result) -> str:
    run = Run(home() / result.run_id)
    record = run.record
    tercet = _command()
    if result.status == "SCHEDULED":
        return f"Run {run.id} is queued as job {slurm.describe(str(record.job))}. Its log: {run.folder / slurm.LOG}"
    rows = [
        (f"{path.stem.capitalize()}:", str(path))
        for path in sorted(run.artifacts.glob("*"))
        if path.suffix in (".png", ".gif", ".txt", ".html", ".csv")
    ]
    rows.append(("MLflow:", record.link or f"{tercet} ui   (or make ui)"))
    if result.status == "KILLED":
        data = record.config["data"]
        source = " data.train=URL" if HIDDEN in str(data.get("train")) and not data.get("cache") else ""
        rows.append(("Resume:", f"{tercet} resume {run.id}{source}"))
        return f"Run {run.id} stopped at step {result.steps}, with a checkpoint saved.\n{table(rows)}"

    rows = [*metrics(result.metrics), ("Weights:", f"sha256 {result.weights_sha256}"), *rows]
    lines = [f"Run {run.id} finished {result.steps} steps in {result.train_seconds:.1f} s.", table(rows)]
    if record.extends:
        lines.append(f"It extends run {record.extends}, which is unchanged.")
    if result.identical:
        lines.append(f"The weights are identical to those of run {record.reproduces}.")
    elif result.reproduced:
        lines.append(
            f"The scores agree with those of run {record.reproduces}; with deterministic=false the weights needn't."
        )
    elif result.identical is False:
        lines.append(f"The weights differ from those of run {record.reproduces}. What else differs:")
        lines += [f"  {difference}" for difference in result.differences or ["nothing that the runs record"]]
    return "\n".join(lines)


def pipeline(result: "PipelineResult") -> str:
    rows = [("RUN", "NAME", "STATUS", "")]
    for each in result.runs:
        remark = "reused" if each.cached else (each.error or "").partition("\n")[0]
        rows.append((each.run_id, each.name, each.status, remark))
    comparison = Run(home() / result.run_id).artifacts / "comparison.txt"
    endings = {
        "KILLED": "The pipeline was stopped; the same command continues it.",
        "SCHEDULED": f"The jobs are queued. Afterwards: {_command()} compare {result.run_id}",
    }
    ending = endings.get(result.status) or f"For the link to MLflow: {_command()} compare {result.run_id}"
    scores = [comparison.read_text("utf-8").rstrip()] if comparison.exists() and result.status not in endings else []
    winners = []
    for stage, best in result.best.items():
        settings = printable(" ".join(f"{key}={value}" for key, value in best.settings.items()))
        winners.append(f"Best of {stage}: run {best.run_ids[0]}, with {best.metric} {best.score:.4g}\n  {settings}")
    return "\n\n".join([table(rows), *scores, *winners, ending])


def game(solution: "Solution") -> str:
    rows = [("EQUILIBRIUM", "ROW PLAYER", "COLUMN PLAYER", "PAYOFFS")]
    for (x, y), (a, b) in zip(solution.equilibria, solution.values, strict=True):
        kind = "pure" if max(x) == max(y) == 1 else "mixed"
        rows.append((kind, _mixture(solution.rows, x), _mixture(solution.columns, y), f"{a:.4g}, {b:.4g}"))
    bounds = [(name, *(f"{value:g}" for value in getattr(solution, name)), "") for name in ("maximin", "minimax")]
    return table([*rows, ("", "", "", ""), *bounds])


def equilibrium(found: "Equilibrium") -> str:
    steps = [str(step) for step in found.steps]
    payoffs = [(step, *(f"{payoff:.3f}" for payoff in row)) for step, row in zip(steps, found.payoffs, strict=True)]
    facts = [
        ("Maximin:", f"{found.maximin:.3f}, which one discriminator can make sure of"),
        ("Value:", f"{found.value:.3f}, in the mixed equilibrium"),
        ("Minimax:", f"{found.minimax:.3f}, to which one generator holds them all"),
        ("Gap:", f"{found.gap:.3f}"),
        ("Discriminators:", _mixture([f"step {step}" for step in steps], found.discriminators)),
        ("Generators:", _mixture([f"step {step}" for step in steps], found.generators)),
        ("Exploitability:", f"{found.exploitability:.3f}, of the final pair"),
        ("Heat map:", found.picture),
    ]
    return f"The discriminator's payoffs, by step:\n{table([('D / G', *steps), *payoffs])}\n\n{table(facts)}"


def _mixture(names: list[str], shares: list[float]) -> str:
    played = [(name, share) for name, share in zip(names, shares, strict=True) if share]
    return played[0][0] if len(played) == 1 else ", ".join(f"{name} {share:.1%}" for name, share in played)


def _command() -> str:
    return "tercet" if home() == Path("runs").absolute() else f"TERCET_HOME={shlex.quote(str(home()))} tercet"


def metrics(values: dict[str, float]) -> list[tuple[str, str]]:
    """All but each class's, which MLflow and --json have."""
    shown = sorted(item for item in values.items() if "/class/" not in item[0])
    return [(name, _figure(value)) for name, value in shown]


def _figure(value: float) -> str:
    is_count = value > 1 and value % 1 == 0
    return f"{value:,.0f}" if is_count or abs(value) >= 100 else f"{value:.3f}"


def _in_brief(kind: str, values: dict[str, float]) -> str:
    names = final_scores(kind, values) or sorted(name for name in values if name.startswith("train"))
    return "  ".join(f"{name} {_figure(values[name])}" for name in names[:4])
