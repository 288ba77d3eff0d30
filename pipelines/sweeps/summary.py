"""What a pipeline's own run shows once its stages have ended."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipelines.config.kinds import model_settings
from pipelines.sweeps.grouping import Group, group
from pipelines.sweeps.ranking import ranked
from pipelines.tracking import catalog
from pipelines.tracking.run import Run

if TYPE_CHECKING:
    from PIL.Image import Image

Curve = tuple[list[int], list[float]]


def conclude(parent: Run, failed: bool = False) -> None:
    members = [catalog.on_disk(identity) for identity in parent.record.members]
    finished = [run for run in members if run and run.record.status == "FINISHED"]
    if finished:
        comparison = ranked(group(finished), parent.record.config.get("metrics", ()))
        table = comparison.as_table()
        parent.log_artifact("comparison.txt", table + "\n")
        parent.log_artifact("comparison.csv", comparison.as_csv())
        # The description on the run's page. It is Markdown, in which indented lines stay text.
        parent.log_tags({"mlflow.note.content": "\n".join(f"    {line}" for line in table[:4000].split("\n"))[:5000]})
        with parent.artifact("curves.png") as file:
            overlaid_curves(comparison.groups, {run.id: run for run in finished}).save(file, "PNG")
    parent.set_status("FAILED" if failed or len(finished) < len(members) else "FINISHED")


def overlaid_curves(groups: Sequence[Group], runs: dict[str, Run]) -> "Image":
    """A row for each kind of model, a panel for each metric, and a colour for each group."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    from lit_modules.figures import as_picture

    curves = {identity: _curves(run) for identity, run in runs.items()}
    kinds = list(dict.fromkeys(each.kind for each in groups))
    figure = Figure((14, 3.6 * len(kinds)), 100, layout="constrained")
    for kind, row in zip(kinds, figure.subfigures(len(kinds), squeeze=False)[:, 0], strict=True):
        own = [each for each in groups if each.kind == kind][:30]
        names = sorted({name for each in own for identity in each.run_ids for name in curves[identity]})[:4]
        styles: list[dict[str, Any]] = [
            {"color": f"C{at % 10}", "linestyle": ("-", "--", ":")[at // 10]} for at in range(len(own))
        ]
        for name, axes in zip(names, row.subplots(1, max(1, len(names)), squeeze=False)[0], strict=False):
            axes.set(title=name, xlabel="step")
            axes.grid(alpha=0.3)
            for each, style in zip(own, styles, strict=True):
                for steps, values in (curves[identity].get(name, ([], [])) for identity in each.run_ids):
                    axes.plot(steps, values, linewidth=1, marker="." if len(steps) < 20 else "", **style)
        labels = [each.name[:50].replace("$", r"\$") for each in own]
        row.legend(
            [Line2D([], [], **style) for style in styles], labels, loc="outside right upper", title=kind, fontsize=8
        )
    return as_picture(figure)


def _curves(run: Run) -> dict[str, Curve]:
    found: dict[str, Curve] = defaultdict(lambda: ([], []))
    for event, _ in run.events():
        for name, value in event.get("metrics", {}).items():
            found[name][0].append(event["step"])
            found[name][1].append(value)
    is_plotted = model_settings(run.record.config["kind"]).is_plotted
    return {
        name: curve
        for name, curve in found.items()
        if is_plotted(name) and (len(curve[0]) > 1 or name.startswith("train/"))
    }
