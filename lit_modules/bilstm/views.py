import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from lit_modules.bilstm.scores import ClassReport, ValueReport
from lit_modules.figures import as_picture

MOST_CLASSES = 30
MOST_POINTS = 5000


def confusion_picture(report: ClassReport, title: str) -> Image:
    """Counts, shaded by their share of the true class."""
    totals = report.confusion.sum(1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts = report.confusion[np.ix_(shown, shown)]
    shares = counts / totals[shown, None].clip(1)
    names = [" ".join(report.classes[number].split())[:30] for number in shown]

    side = max(4.5, 1.5 + 0.42 * len(shown) + 0.07 * max(map(len, names)))
    figure = Figure((side, side), 100, layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.set_title(title.capitalize() + (f": the {len(shown)} commonest classes" if len(shown) < len(totals) else ""))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    for true, predicted in np.argwhere(counts):
        colour = "white" if shares[true, predicted] > 0.55 else "black"
        size = 11 if len(shown) < 8 else 7
        axes.text(predicted, true, str(counts[true, predicted]), size=size, color=colour, ha="center", va="center")
    return as_picture(figure)


def values_picture(report: ValueReport, title: str) -> Image:
    """Each predicted value against the true one."""
    shown = slice(None, None, -(-len(report.gold) // MOST_POINTS))
    figure = Figure((5, 5), 100, layout="constrained")
    axes = figure.add_subplot(xlabel="true", ylabel="predicted")
    axes.set_title(f"{title.capitalize()}: RMSE {report.summary['rmse']:.3g}")
    ends = [report.gold.min(), report.gold.max()]
    axes.plot(ends, ends, color="grey", linewidth=1)
    axes.scatter(report.gold[shown], report.predicted[shown], s=10, alpha=0.35, linewidths=0)
    return as_picture(figure)
