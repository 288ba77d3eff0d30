"""A sequence's inputs, plotted under the model's attention."""

import io
from base64 import b64encode
from dataclasses import dataclass
from html import escape
from typing import Any, BinaryIO

import numpy as np

from data_modules.console import printable
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.parts import Part
from data_modules.sequences.settings import SequenceSettings
from data_modules.sequences.table import INPUTS
from pipelines.models.answers import verdicts
from pipelines.tables import table

SHOWN_INPUTS = 12
SHOWN_STEPS = 10  # in a terminal


@dataclass
class Explanation:
    sequence: str
    answer: str  # the sequence's or, for steps, its last step's
    confidence: float | None
    steps: list[int]  # that the answer has read, counted from 1
    attention: list[float]  # on each of them
    inputs: dict[str, list[float | None]]  # the numbers at those steps

    @property
    def heading(self) -> str:
        return f"Sequence {self.sequence}: {self.answer}" + (f" ({self.confidence:.0%})" if self.confidence else "")

    def show(self) -> None:
        heaviest = sorted(zip(self.attention, self.steps, strict=True), reverse=True)[:SHOWN_STEPS]
        print(printable(self.heading))
        print(table([("STEP", "ATTENTION"), *((str(step), f"{weight:.3f}") for weight, step in heaviest)]))


def of(part: Part, model: Any, settings: SequenceSettings) -> Explanation:
    """Of the part's one sequence."""
    length = int(part.ends[0] - part.table.starts[part.sequences[0]])
    (window,) = Part(part.table, part.sequences, part.ends - 1, part.ends).windows(settings)
    ((answers, attention),) = model.predict([window])
    (answer,), confidences = verdicts(answers, model.decision)

    encoding = Encoding.from_json(model.encoding)
    steps = len(window.values)
    sizes = np.diff(encoding.stretches(steps), append=steps)  # a long sequence is read in stretches
    columns = zip(encoding.layout.inputs, encoding.scales, window.values[:, INPUTS].T.tolist(), strict=True)
    return Explanation(
        sequence=part.table.ids[part.sequences[0]],
        answer=answer,
        confidence=confidences[0] if confidences else None,
        steps=list(range(length - steps + 1, length + 1)),
        attention=np.repeat(attention[0] / sizes, sizes).tolist(),
        inputs={name: [each if each == each else None for each in values] for name, scale, values in columns if scale},
    )


def write(file: BinaryIO, explanation: Explanation, as_page: bool) -> None:
    if not as_page:
        _draw(explanation, file)
        return
    file.write(b'<!doctype html>\n<meta charset="utf-8">\n<title>Attention</title>\n')
    _draw(explanation, picture := io.BytesIO())
    source = f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
    file.write(f'<img alt="{escape(explanation.heading)}" src="{source}">\n'.encode(errors="replace"))


def _draw(explanation: Explanation, file: BinaryIO) -> None:
    """Each input has its own range."""
    from matplotlib.figure import Figure

    from lit_modules.figures import as_picture

    shown = list(explanation.inputs.items())[:SHOWN_INPUTS]
    figure = Figure((9, 2 + 0.4 * len(shown)), 100)
    figure.subplots_adjust(0.16, 0.5 / figure.get_figheight(), 0.98, 1 - 0.4 / figure.get_figheight(), hspace=0.05)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, max(1, len(shown))])
    steps, attention = explanation.steps, np.array(explanation.attention)
    edges = np.arange(steps[0] - 0.5, steps[-1] + 1)
    others = f"; the first {len(shown)} of {len(explanation.inputs)} inputs" * (len(shown) < len(explanation.inputs))
    top.set_title(explanation.heading[:80] + others, loc="left", parse_math=False)
    top.stairs(attention, edges, fill=True, color="tab:orange")
    top.set_ylabel("attention")

    extent = (edges[0], edges[-1], len(shown) - 0.5, -0.5 - (not shown))
    bottom.imshow(attention[None], "Oranges", aspect="auto", alpha=0.5, vmin=0, extent=extent)
    for row, (_, given) in enumerate(shown):
        values = np.ma.masked_invalid(np.array(given, float))
        if values.count():
            bottom.plot(steps, row - 0.8 * ((values - values.min()) / (np.ptp(values) or 1) - 0.5), "k", linewidth=0.8)
    bottom.set_yticks(range(len(shown)), [name[:18] for name, _ in shown], parse_math=False)
    bottom.set_xlabel("step")
    as_picture(figure).save(file, "PNG")
