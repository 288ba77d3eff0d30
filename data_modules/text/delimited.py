"""Tables in text files, as spreadsheets, pandas and scripts write them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from data_modules.errors import LONGEST_ROW, DataError
from data_modules.text.headers import SAMPLE_ROWS, Header, find_header, named_header
from data_modules.text.settings import TableSettings
from data_modules.text.sheets import Cells, Sheet, tabulate, width_of

DETECTED_LINES = 20  # that CleverCSV is shown
QUOTED_LINES = 1000  # at most, in a cell of a TSV file
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_OPEN = re.compile(r'(?:^|\t)"(?:[^"\t]++|"")*+(?:\t|$)')  # a cell whose first quotation mark lacks its twin

csv.field_size_limit(LONGEST_ROW)


def open_csv(
    name: str, lines: Iterable[str], tabbed: bool, settings: TableSettings, sniffed: int = SAMPLE_ROWS
) -> Sheet:
    """The first `sniffed` lines decide the delimiter and the header."""
    lines = iter(lines)
    first = list(islice(lines, sniffed))
    delimiter, named = delimiter_by_header(first, "\t,;" if tabbed else ",;\t", settings)
    if not named.score:
        delimiter = "\t" if tabbed and "\t" in "".join(first) else _detect_delimiter(first)
    # In TSV a quotation mark is text, unless it stands in the header or in every row.
    quoted = delimiter != "\t" or named.score > 0 or all('"' in line for line in first if "\t" in line)
    sample, starts = _parse(first, delimiter, quoted)
    header = find_header(sample, settings)
    if header.at == len(sample):
        return tabulate(name, sample, header, iter(()))
    top = first[starts[header.at]]
    start = starts[header.at + header.exists]
    rest = chain(first[start:], lines)
    if delimiter == "\t" and not ('"' in top and (header.exists or quoted)):
        rows = _tabbed(enumerate(rest, start + 1), width_of(sample, header))
    else:
        spaced = ", " in top if header.exists else '", "' in top
        rows = _quoted(name, csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=spaced), start + 1)
    return tabulate(name, sample, header, rows, delimiter)


def delimiter_by_header(first: list[str], delimiters: str, settings: TableSettings) -> tuple[str, Header]:
    """The one with which a row best names the columns."""
    headers = {each: named_header(_parse(first, each)[0], settings) for each in delimiters}
    return max(headers.items(), key=lambda pair: pair[1].score)


def _detect_delimiter(first: list[str]) -> str:
    from clevercsv import Detector

    sample = [line for line in first if line.strip()][:DETECTED_LINES]
    candidates = [each for each in ",;\t" if each in "".join(sample[:1])] or list(",;\t")
    dialect = Detector().detect("".join(sample).replace("\0", ""), candidates) if sample else None
    return (dialect and dialect.delimiter) or candidates[0]


def _parse(first: list[str], delimiter: str, quoted: bool = True) -> tuple[list[list[str]], list[int]]:
    """The rows, and the index of the line at which each starts."""
    reader = csv.reader(first, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    rows, starts = [], [0]
    for cells in reader:
        rows.append([cell.strip(' "') if '"' in cell else cell for cell in cells])
        starts.append(reader.line_num)
    return rows, starts


def _quoted(name: str, reader: Any, first: int) -> Cells:
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise DataError(f"{name}, line {number}: {error}. Check its quotes, and the header.") from None


def _tabbed(lines: Iterator[tuple[int, str]], width: int) -> Cells:
    """A quotation mark is text, unless it was needed: around a tab, a line break or doubled marks."""
    ahead: deque[tuple[int, str]] = deque()

    def following() -> Iterator[str]:
        yield from [line for _, line in ahead]
        for numbered in islice(lines, QUOTED_LINES - len(ahead)):
            ahead.append(numbered)
            yield numbered[1]

    while numbered := ahead.popleft() if ahead else next(lines, None):
        number, line = numbered
        cells = line.removesuffix("\n").split("\t") if line != "\n" else []
        if '"' in line:
            cells = [
                cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell for cell in cells
            ]
            # A whole row whose quotation mark opens before its last cell is taken as it stands.
            if (opened := _OPEN.search(line)) and not (len(cells) == width and opened[0].endswith("\t")):
                reader = csv.reader(chain([line], following()), delimiter="\t", strict=True)
                try:
                    joined = next(reader)
                except csv.Error:
                    joined = []
                spanned = [line, *(line for _, line in islice(ahead, reader.line_num - 1))]
                if len(joined) == width and any(each.count("\t") != width - 1 for each in spanned if each.strip()):
                    cells = joined
                    for _ in spanned[1:]:
                        ahead.popleft()
        yield number, cells
