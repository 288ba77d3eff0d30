"""What was read of a table of sequences, in a few lines."""

import numpy as np

from data_modules.sequences.encoding import Encoding
from data_modules.sequences.parts import Part
from data_modules.text.columns import listed
from data_modules.text.log import ReadLog, details


def describe(parts: dict[str, Part], encoding: Encoding, classes: dict[str, int], logs: list[ReadLog]) -> list[str]:
    training, validation = parts["train"], parts["val"]
    table, layout = training.table, encoding.layout
    lengths = table.ends - table.starts
    size = (
        f"{len(lengths):,} sequences of {lengths.min():,} to {lengths.max():,} steps"
        if len(lengths) > 1
        else "one series"
    )
    lines = [f"Read {len(table):,} rows from {logs[0].files}: {size}", *details(logs)]
    lines.append(f"Sequences by {layout.id or 'file'}; order by {layout.time or 'row'}; answers from {layout.label}")

    inputs = list(zip(layout.inputs, encoding.scales, encoding.categories, strict=True))
    groups = {
        "Numbers": [name for name, scale, _ in inputs if scale],
        "Categories": [f"{name} ({len(codes)})" for name, _, codes in inputs if codes],
        "Left out, since training learns nothing of them": [
            name for name, scale, codes in inputs if not (scale or codes)
        ],
        "Left out": layout.left_out,
    }
    lines += [f"{title}: {listed(names)}" for title, names in groups.items() if names]
    if encoding.usual_pause:
        lines.append("The time between steps varies, so it is an input too.")

    if not classes:
        lines.append("The answers are numbers; data.target=class makes classes of them.")
    else:
        mend = "; data.target=number makes numbers of them" if layout.label_kind == "number" else ""
        lines.append(
            f"{len(classes)} classes: {listed([f'{name} ({count:,})' for name, count in classes.items()])}{mend}"
        )
    if validation.table is table and len(validation):
        is_the_end = np.array_equal(validation.sequences, training.sequences)
        held = f"the last {validation.steps:,} steps" if is_the_end else f"{len(validation):,} of the sequences"
        lines.append(f"Holding out {held} for validation.")
    return lines
