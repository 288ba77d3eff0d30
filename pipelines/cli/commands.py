"""A thin layer over the Python interface. Imports wait until a command needs them."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import pipelines
from pipelines.errors import STOPPED
from pipelines.tables import table

if TYPE_CHECKING:
    from pipelines.tracking.run import Result

app = typer.Typer(
    help="Train classic models fast and repeatably, tracked in MLflow.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Layers = Annotated[
    list[str], typer.Argument(metavar="PRESET|FILE.yaml... [key=value]...", help="Merged left to right.")
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[key=value]...")]
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, the start of it, its name, or its folder or its model's.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def train(
    layers: Layers,
    as_json: AsJson = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the cluster's job script, and submit nothing.")
    ] = False,
) -> None:
    """Train a new run. `tercet presets NAME` shows every setting."""
    if dry_run:
        from pipelines.training.commands import job_script

        print(job_script(*layers), end="")
    else:
        _finish(pipelines.train(*layers), as_json)


@app.command()
def resume(run: RunName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Continue a stopped run, or extend a finished one as a new run."""
    _finish(pipelines.resume(run, *overrides or []), as_json)


@app.command()
def reproduce(run: RunName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train a run again from its record, and compare the weights."""
    _finish(pipelines.reproduce(run, *overrides or []), as_json)


@app.command()
def run(
    pipeline: Annotated[str, typer.Argument(help="A YAML file, or a name such as pipelines/quick.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[[STAGE.]key=value]...")] = None,
    jobs: Annotated[int | None, typer.Option(help="Runs at a time; by default one for each GPU.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline's stages, sweeps and searches, reusing what has finished."""
    from pipelines.cli import display

    result = pipelines.run_pipeline(pipeline, *overrides or [], jobs=jobs)
    print(json.dumps(asdict(result)) if as_json else display.pipeline(result), flush=True)
    raise typer.Exit({"KILLED": STOPPED, "FAILED": 1}.get(result.status, 0))


@app.command()
def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN|PIPELINE...")],
    metric: Annotated[
        list[str] | None, typer.Option(help="A metric to show, and the first to sort by; may be repeated.")
    ] = None,
    form: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Where `tercet ui` serves, for the link.")] = 5000,
    as_json: AsJson = False,
) -> None:
    """Rank runs, with the settings in which they differ, and their scores' mean and spread over seeds."""
    from data_modules.console import say

    found = pipelines.compare(*runs, port=port, metrics=metric or [])
    found.check(metric or [])
    if as_json or form == "json":
        print(json.dumps(asdict(found)))
    elif form == "csv":
        print(found.as_csv(metric or []), end="")
        say(found.link or "")
    else:
        print(found.as_table(metric or []))
        if found.link:
            print(
                f"\nIn MLflow, on your server, or once you have opened the link that `tercet ui` prints:\n{found.link}"
            )


@app.command()
def prepare(layers: Layers, as_json: AsJson = False) -> None:
    """Fetch and cache the data, before holding any GPU."""
    facts = pipelines.prepare(*layers)
    print(json.dumps(facts) if as_json else f"Ready: {facts['data']['train']} training examples.")


@app.command()
def sample(
    run: RunName,
    count: Annotated[int, typer.Option(help="How many images.")] = 64,
    seed: Annotated[int, typer.Option(help="The first image's seed; the others count up from it.")] = 0,
    out: Annotated[
        str,
        typer.Option(help="A .png grid, an .npy array, a folder, or a .gif, .webp or .mp4 video."),
    ] = "samples.png",
    label: Annotated[str | None, typer.Option(help="The class to draw, for a conditional GAN.")] = None,
    weights: Annotated[
        Literal["best", "last", "equilibrium"] | None,
        typer.Option(help="By default the generator that scored best."),
    ] = None,
    truncation: Annotated[float, typer.Option(help="Scales the noise: below 1, more typical and less varied.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Draw images from a GAN."""
    pipelines.sample(run, count, seed, out, label, weights, truncation)
    print(json.dumps({"out": out, "count": count, "seed": seed}) if as_json else out)


@app.command()
def equilibrium(
    run: RunName,
    overrides: Overrides = None,
    count: Annotated[int, typer.Option(help="Real images, and generated ones, for each pair.")] = 512,
    as_json: AsJson = False,
) -> None:
    """Play a GAN's saved generators against its saved discriminators."""
    from pipelines.cli import display

    found = pipelines.equilibrium(run, *overrides or [], count=count)
    print(json.dumps(asdict(found)) if as_json else display.equilibrium(found))


@app.command()
def game(
    file: Annotated[str, typer.Argument(help="A YAML file, or a name such as games/prisoners.")],
    as_json: AsJson = False,
) -> None:
    """Find the equilibria of a two-player game, and each player's maximin and minimax."""
    from pipelines.cli import display

    found = pipelines.game(file)
    print(json.dumps(asdict(found)) if as_json else display.game(found))


@app.command()
def predict(
    run: RunName,
    texts: Annotated[str, typer.Argument(metavar="FILE|-", help="A table, a text on each line, or as in data.train.")],
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="A .jsonl or .csv file; by default standard output.")] = None,
    form: Annotated[str | None, typer.Option("--format", help="jsonl or csv.")] = None,
) -> None:
    """Answer texts or sequences, in order, keeping their other columns."""
    from pipelines.models.prediction import write_predictions

    write_predictions(run, texts, *overrides or [], out=out, form=form)


@app.command()
def explain(
    run: RunName,
    text: Annotated[str, typer.Argument(metavar="TEXT|FILE", help="A text, or a table of sequences.")],
    sequence: Annotated[str | None, typer.Option(help="The id of the sequence to show; by default the first.")] = None,
    out: Annotated[str | None, typer.Option(help="Also write an .html page or, of a sequence, a .png.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show which words, or which steps, a model attends to."""
    found = pipelines.explain(run, text, out, sequence)
    if as_json:
        print(json.dumps(asdict(found)))
    else:
        found.show()


@app.command()
def nearest(
    run: RunName,
    words: Annotated[list[str], typer.Argument(metavar="WORD...")],
    minus: Annotated[list[str] | None, typer.Option(help="A word to subtract; may be repeated.")] = None,
    count: Annotated[int, typer.Option(help="How many neighbours.")] = 10,
    as_json: AsJson = False,
) -> None:
    """List the words nearest to a sum of words."""

    found = pipelines.nearest(run, *words, minus=minus or [], count=count)
    if as_json:
        print(json.dumps({"nearest": [{"word": word, "similarity": cosine} for word, cosine in found]}))
    else:
        print(table([(word, f"{cosine:.3f}") for word, cosine in found]))


@app.command()
def evaluate(run: RunName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Score a run's model: a GAN against real images, word vectors on data.benchmarks, or others on data.test."""
    from pipelines.cli import display

    metrics = pipelines.evaluate(run, *overrides or [])
    print(json.dumps({"metrics": metrics}) if as_json else table(display.metrics(metrics)))


@app.command()
def export(
    run: RunName,
    out: Annotated[str, typer.Option(help="An .onnx file or, for word vectors, .bin, .txt or .vec.")],
    as_json: AsJson = False,
) -> None:
    """Write a GAN's generator or a BiLSTM as ONNX, or word vectors in a word2vec format."""
    pipelines.export(run, out)
    print(json.dumps({"out": out}) if as_json else out)


@app.command()
def presets(
    layers: Annotated[list[str] | None, typer.Argument(metavar="[NAME] [key=value]...")] = None, as_json: AsJson = False
) -> None:
    """List the presets, or print one with every setting and its help."""
    from pipelines.cli import display
    from pipelines.config.files import PRESETS
    from pipelines.config.merging import for_the_record

    known = pipelines.presets()
    if not layers:
        print(json.dumps({"presets": known}) if as_json else table(list(known.items())))
    elif len(layers) == 1 and layers[0] in known and layers[0].startswith(("cluster/", "games/", "pipelines/")):
        print((PRESETS / f"{layers[0]}.yaml").read_text("utf-8"), end="")
    else:
        config = pipelines.load_config(*layers)
        print(json.dumps(for_the_record(config)) if as_json else display.annotated(config))


@app.command()
def runs(limit: Annotated[int, typer.Option(min=1, max=50000, help="How many.")] = 50, as_json: AsJson = False) -> None:
    """List the newest runs."""
    from pipelines.cli import display

    found = pipelines.runs(limit)
    print(json.dumps({"runs": found}) if as_json else display.runs(found))


@app.command()
def logs(run: RunName, follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it ends.")] = False) -> None:
    """Print what a run, a job or a pipeline has said."""
    from data_modules.console import printable

    for line in pipelines.logs(run, follow):
        print(printable(line), end="", flush=True)


@app.command()
def stop(run: RunName, as_json: AsJson = False) -> None:
    """Stop a run or a pipeline with a checkpoint, or take it out of the queue."""
    status = pipelines.stop(run)
    print(json.dumps({"status": status}) if as_json else f"It is {status}.")


@app.command()
def delete(
    runs: Annotated[list[str], typer.Argument(metavar="RUN|PIPELINE...")],
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete runs from the disk and from MLflow, for good."""
    deleted = pipelines.delete(*runs, confirm=None if yes else _confirm)
    print(json.dumps({"deleted": deleted}) if as_json else "\n".join(f"Deleted {each}" for each in deleted) or "Kept.")


def _confirm(question: str) -> bool:
    from data_modules.console import printable

    try:
        return typer.confirm(printable(question), err=True)
    except typer.Abort:
        raise pipelines.UsageError("Nothing was deleted. To delete without being asked, add --yes.") from None


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI on this machine's loopback, to you alone."""
    from pipelines.cli.ui import serve

    serve(port)


@app.command()
def doctor(
    layers: Annotated[list[str] | None, typer.Argument(metavar="[cluster/slurm] [key=value]...")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that training will work on this machine, or on a cluster's nodes, and say how to mend what won't."""
    from pipelines.cli import display

    checks = pipelines.doctor(*layers or [])
    print(json.dumps({"checks": list(map(asdict, checks))}) if as_json else display.checks(checks))
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)


@app.command(hidden=True)
def job(run: str) -> None:
    """What a SLURM job runs on each node."""
    from pipelines.cli import display
    from pipelines.training.submission import run_as_job

    if result := run_as_job(run):
        print(display.result(result), flush=True)
        raise typer.Exit(int(result.reproduced is False))


@app.command(hidden=True)
def doctor_job(name: str) -> None:
    """What the doctor's SLURM job runs on each node."""
    from pipelines.diagnosis.doctor import run_as_job

    run_as_job(name)


def _finish(result: "Result | None", as_json: bool) -> None:
    from data_modules.console import say
    from pipelines.cli import display

    if result is None:
        return
    summary = display.result(result)
    if as_json:
        say(summary)
    print(json.dumps(asdict(result)) if as_json else summary, flush=True)
    if result.status == "KILLED":
        raise typer.Exit(STOPPED)
    if result.reproduced is False:
        raise typer.Exit(1)
