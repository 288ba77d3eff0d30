"""Tags that mark spans: their schemes, and which of them may follow which."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_OUTSIDE = ("O", "o", "0")
# Each scheme's letters as BIOES has them. BMES has Middle, BILOU has Last and Unit, and BMEWO has Whole.
_POSITIONS = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_TAG_FORMS = (
    re.compile(r"(?P<position>[BIMELSUW])([-_](?P<type>.+))?", re.IGNORECASE),  # B-PER
    re.compile(r"(?P<type>.+)[-_](?P<position>[BIMELSUW])", re.IGNORECASE),  # PER-B
)
MOST_BROKEN = 0.05  # the share of the spans that may break a rule of their scheme by mistake


def as_bioes(classes: Sequence[str]) -> list[str]:
    """Tags of any span scheme, written as B-PER is; none if they don't mark spans. A stray tag is outside."""
    inside = [name for name in classes if name not in _OUTSIDE]
    readings = [{name: form.fullmatch(name) for name in inside} for form in _TAG_FORMS]
    matches = max(readings, key=lambda reading: sum(map(bool, reading.values())))
    tags = {}
    for name, match in matches.items():
        if match:
            tags[name] = f"{_POSITIONS[match['position'].upper()]}-{match['type'] or ''}"
    # Single letters may as well be parts of speech, so among them no stray is allowed.
    has_types = any(not tag.endswith("-") for tag in tags.values())
    if len(tags) < (2 / 3 if has_types else 1) * len(inside):
        return []
    return [tags.get(name, "O") for name in classes]


def span_f1(gold: list[list[str]], predicted: list[list[str]]) -> float:
    true, found = (
        {(at, *span) for at, tags in enumerate(texts) for span in spans(tags)} for texts in (gold, predicted)
    )
    return 2 * len(true & found) / max(1, len(true) + len(found))


def spans(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Each one's start, end and type, as conlleval reads BIO and BIOES: an I that continues nothing begins a span."""
    start, kind, before = None, "", "O"
    for at, tag in enumerate([*tags, "O"]):
        if start is not None and (tag[0] in "OBSU" or before in "ESLU" or tag[2:] != kind):
            yield start, at, kind
            start = None
        if start is None and tag != "O":
            start = at
            kind = tag[2:]
        before = tag[0]


def allowed_moves(tags: Sequence[str], sentences: Iterable[np.ndarray]) -> np.ndarray:
    """Whether each of the BIOES `tags` may follow each. The last row and column are a sentence's start and end.

    A span must open with a B, and close with an E, if the scheme has those and the `sentences` use them so. IOB1 has
    a B only between two spans of one type.
    """
    positions = np.array([tag[0] for tag in [*tags, "O"]])
    types = np.array([tag[2:] for tag in [*tags, "O"]])
    leaves_open = np.isin(positions, ["B", "I"])[:, None]
    goes_on = np.isin(positions, ["I", "E"])[None, :]
    continues = leaves_open & goes_on & (types[:, None] == types[None, :])
    begins = (positions != "O")[None, :] & ~continues

    moves = np.zeros(continues.shape)
    for sentence in sentences:
        path = np.r_[len(tags), sentence, len(tags)]
        np.add.at(moves, (path[:-1], path[1:]), 1)
    forbidden = np.zeros_like(continues)
    for position, breaks in {"B": goes_on & ~continues, "E": leaves_open & ~continues}.items():
        if position in positions and moves[breaks].sum() <= MOST_BROKEN * moves[begins].sum():
            forbidden |= breaks
    return ~forbidden
