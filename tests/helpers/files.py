"""Files in the forms that users bring, and the examples that Tercet reads from them."""

import csv
import io
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from data_modules.labelled.module import LabelledDataModule
from tests.helpers.data import take

ROWS = [("NA", "007"), ('He said "no", twice', "007"), ("café; null", "1"), ("None", "1")]


def examples(path, **settings):
    """All that a pass over the training data gives."""
    data = LabelledDataModule(path, batch_size=1, **{"holdout": 0} | settings)
    words, classes = data.shape["words"], data.shape["classes"]
    batches = take(data, data.count)
    return sorted(([words[w - 1] for w in text[0]], [classes[c] for c in labels[0]]) for text, labels in batches)


def as_csv(header, delimiter=",", rows=ROWS):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
    return text.getvalue()


def as_parquet():
    pq.write_table(pa.table(list(zip(*ROWS, strict=True)), ["text", "label"]), buffer := io.BytesIO())
    return buffer.getvalue()


def as_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def as_tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files)) if len(files) == 1 else folder
