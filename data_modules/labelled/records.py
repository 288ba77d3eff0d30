from typing import Any, NamedTuple

SECOND_TEXT = "<e2>"  # the token between the two texts of a pair


class Record(NamedTuple):
    """An example as its file has it."""

    place: str
    text: str | list[str]  # or its tokens
    label: str | list[str] | None  # or several, or its tokens' tags; a number is written out
    cells: dict[str, Any]  # what a prediction is to be written beside


def as_pair(first: str, second: str) -> str:
    if not (first.strip() or second.strip()):
        return ""
    return f" {SECOND_TEXT} ".join(text.replace(SECOND_TEXT, "< e2 >") for text in (first, second))
