"""Attention as heat maps over a text, for a terminal or a web page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import escape

from rich.console import Console
from rich.text import Text

from data_modules.console import printable
from pipelines.tables import table

_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.9 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 70em; margin: 1.5em; }}
h2 {{ font-size: 1em; margin: 1.4em 0 0; }}
th {{ font-weight: normal; color: #555; text-align: right; vertical-align: top; white-space: pre; padding: 0 1em; }}
span {{ padding: .15em .1em; border-radius: .2em; }}
</style>
<h1>{title}</h1>
<p>The darker a word, the more weight it has in its row. Point at a word for the figure.
{sections}
"""


@dataclass
class Explanation:
    tokens: list[str]
    labels: list[str]  # one, several, a number written out, or one for each token
    confidences: list[float]
    attention: list[list[float]]  # a row for each hop, or for each token
    tagged: bool
    note: str = ""

    @property
    def heading(self) -> str:
        shares = [f" ({confidence:.0%})" for confidence in self.confidences] or [""] * len(self.labels)
        verdict = ", ".join(label + share for label, share in zip(self.labels, shares, strict=True)) or "No label"
        return " ".join(filter(None, ["" if self.tagged else verdict, self.note]))

    def rows(self) -> Iterator[tuple[str, list[tuple[str, float, float]]]]:
        """Each one's caption, and its tokens with their weights and their shades from 0 to 1."""
        for at, weights in enumerate(self.attention):
            hop = f"hop {at + 1}" if len(self.attention) > 1 else ""
            shades = [weight / max(weights) for weight in weights]
            caption = f"{self.tokens[at]}  {self.labels[at]}" if self.tagged else hop
            yield caption, list(zip(self.tokens, weights, shades, strict=True))

    def show(self) -> None:
        """In colour on a terminal, and otherwise as figures."""
        console = Console(highlight=False)
        rows = list(self.rows())
        if self.heading:
            print(printable(self.heading))
        if console.color_system and not console.no_color:
            width = max(len(caption) for caption, _ in rows)
            for caption, cells in rows:
                words = (Text(printable(token), f"black on {_colour(shade)}") for token, _, shade in cells)
                console.print(Text(printable(caption).ljust(width and width + 2)) + Text(" ").join(words))
        elif self.tagged:
            heaviest = (sorted(cells, key=lambda cell: -cell[1])[:3] for _, cells in rows)
            looks = ("  ".join(f"{token} {weight:.2f}" for token, weight, _ in cells) for cells in heaviest)
            print(table(list(zip(self.tokens, self.labels, looks, strict=True))))
        else:
            columns = zip(self.tokens, *self.attention, strict=True)
            print(table([(token, *(f"{weight:.3f}" for weight in weights)) for token, *weights in columns]))


def page(title: str, explanations: Iterable[Explanation]) -> str:
    sections = []
    for explanation in explanations:
        sections.append(f"<h2>{escape(explanation.heading)}</h2><table>")
        for caption, cells in explanation.rows():
            words = (
                f'<span title="{weight:.3f}" style="background:{_colour(shade)}">{escape(token)}</span>'
                for token, weight, shade in cells
            )
            sections.append(f'<tr>{caption and f"<th>{escape(caption)}"}<td dir="auto">{" ".join(words)}')
        sections.append("</table>")
    return _PAGE.format(title=escape(title), sections="\n".join(sections))


def _colour(shade: float) -> str:
    return f"#ff{round(255 - 115 * shade):02x}{round(255 - 215 * shade):02x}"  # white to orange
