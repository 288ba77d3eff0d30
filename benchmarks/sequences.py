"""Test scores of a preset for sequences over three seeds, with its linear baseline's."""

from statistics import fmean, stdev

import pandas as pd
import typer

import pipelines
from data_modules.console import console
from pipelines.tracking import catalog


def at_last_rows(run: str) -> float:
    """The RMSE over each test sequence's last row, by which papers judge the remaining life of engines."""
    data = pipelines.load_config(catalog.find(run).record.config).data
    rows = pd.DataFrame(pipelines.predict(run, data.test)).astype({data.time_column: float, data.label_column: float})
    last = rows.sort_values(data.time_column).groupby(data.id_column).last()
    return ((last["value"] - last[data.label_column]) ** 2).mean() ** 0.5


def main(layers: list[str], seeds: int = 3, last_rows: bool = False) -> None:
    """LAYERS are those of `tercet train`, with data.test."""
    console.quiet = True
    results = [pipelines.train(*layers, f"seed={seed}") for seed in range(seeds)]
    names = [f"test/{model}{score}" for model in ("", "linear_") for score in ("accuracy", "rmse")]
    scores = {name: [result.metrics[name] for result in results] for name in names if name in results[0].metrics}
    if last_rows:
        scores["RMSE at the last rows"] = [at_last_rows(result.run_id) for result in results]
    scores["seconds of training"] = [result.train_seconds for result in results]
    for name, values in scores.items():
        print(f"{name}: {fmean(values):.4g} ± {stdev(values):.2g}, at most {max(values):.4g}")


if __name__ == "__main__":
    typer.run(main)
