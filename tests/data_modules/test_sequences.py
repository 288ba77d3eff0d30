import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from data_modules.errors import DataError
from data_modules.sequences import table
from data_modules.sequences.layout import Chunk, Layout
from data_modules.sequences.module import SequenceDataModule
from data_modules.sequences.parts import Part
from data_modules.sequences.settings import SequenceSettings
from tests.helpers.data import readings, take

WHOLE = {"id_column": "unit", "label_column": "trend", "exclude": "total"}
STEPS = {"id_column": "unit", "label_column": "total", "exclude": "trend", "task": "steps"}


def from_text(folder, text, **settings):
    (folder / "x.csv").write_text(text)
    return SequenceDataModule(folder / "x.csv", **{"task": "steps", "holdout": 0, "label_column": "y"} | settings)


def only_window(data):
    (features, _, _), *_ = take(data, 1)
    return dict(zip(data.shape["features"], features[0].T.tolist(), strict=True))


@pytest.mark.parametrize("form", ["shuffled", "semicolons", "jsonl", "parquet", "xlsx", "python"])
def test_any_order_and_format_gives_the_same_batches(form, tmp_path):
    rows = readings()
    rows.loc[::7, "level"] = np.nan
    rows.to_csv(tmp_path / "clean.csv", index=False)
    other = rows.sample(frac=1, random_state=0)
    source = other if form == "python" else tmp_path / f"x.{form if form in ('jsonl', 'parquet', 'xlsx') else 'csv'}"
    {
        "shuffled": lambda: other.to_csv(source),
        "semicolons": lambda: other.to_csv(source, sep=";", decimal=",", na_rep="NA", index=False),
        "jsonl": lambda: other.to_json(source, orient="records", lines=True),
        "parquet": lambda: other.to_parquet(source, index=False),
        "xlsx": lambda: other.to_excel(source, index=False),
        "python": lambda: None,
    }[form]()
    clean, found = (SequenceDataModule(each, **WHOLE) for each in (tmp_path / "clean.csv", source))
    assert found.shape["features"] == clean.shape["features"]
    torch.testing.assert_close(take(found, 3), take(clean, 3))


def test_scaling_comes_from_the_training_sequences_alone():
    rows = readings()
    data = SequenceDataModule(rows, **STEPS)
    part = data.validation["val"].part
    training = rows[~rows["unit"].isin([part.table.ids[at] for at in part.sequences])]
    assert training["unit"].nunique() == 54
    assert data.encoding.means[:2] == pytest.approx(training[["level", "push"]].mean())
    assert data.shape["value_scale"] == pytest.approx([training["total"].mean(), training["total"].std(ddof=0)])
    assert [name.partition("=")[0] for name in data.shape["features"]] == ["level", "push", "mode", "mode"]


def test_of_a_single_series_the_end_is_held_out():
    rows = pd.DataFrame({"time": range(1000), "x": np.sin(range(1000)), "y": np.arange(1000.0)})
    data = SequenceDataModule(rows, task="steps", label_column="y", window=32)
    assert [float(label) for _, labels in data.validation["val"] for label in labels] == list(range(900, 1000))
    trained = torch.cat([answers for _, _, answers in take(data, 40)])
    assert trained.unique().tolist() == list(range(900))


def test_the_hold_out_ends_with_the_labels():
    rows = pd.DataFrame({"x": np.sin(range(600)), "y": [*np.arange(400.0), *[None] * 200]})
    data = SequenceDataModule(rows, task="steps", label_column="y")
    assert [float(label) for _, labels in data.validation["val"] for label in labels] == list(range(360, 400))


def test_a_date_and_its_time_of_day_are_one_clock_and_row_numbers_no_input(tmp_path):
    text = ",Date,Time,heat_index,y\n0,2024-01-02,01:00,3.5,1\n1,2024-01-01,23:00,1.5,0\n0,2024-01-02,00:00,2.5,1\n"
    assert only_window(from_text(tmp_path, text)) == {"heat_index": pytest.approx([-(1.5**0.5), 0, 1.5**0.5])}


def test_an_empty_cell_takes_the_value_before_it_and_uneven_times_are_an_input(tmp_path):
    features = only_window(from_text(tmp_path, "time,x,y\n0,,1\n1,2,2\n2,,3\n5,4,1\n"))
    assert features == {"x": [0, -1, -1, 1], "x is empty": [1, 0, 1, 0], "pause": [0, 0, 0, 1]}


def test_a_long_sequence_is_summarised_with_its_vibration():
    rows = pd.DataFrame({"id": np.repeat([1, 2], 40), "x": [1, -1] * 20 + [0] * 40, "label": np.repeat(["a", "b"], 40)})
    ((features, lengths, classes),) = take(SequenceDataModule(rows, id_column="id", window=4, batch_size=2), 1)
    assert lengths.tolist() == [4, 4]
    assert features[classes[:, 0].argsort()].numpy() == pytest.approx(np.repeat([[[0, 2**0.5]], [[0, 0]]], 4, 1))


@pytest.mark.parametrize(
    "dates",
    [
        "2024-01-12,2024-01-13,2024-02-01",
        "12/01/2024,13/01/2024,01/02/2024",
        "1/12/24 0:00,1/13/24 0:00,2/1/24 0:00",
        "12.01.2024,13.01.2024,1.2.2024",
        "12 Jan 2024,13 January 2024,1-Feb-2024",
        "2024-01-12T02:00+02:00,2024-01-13T00:00Z,2024-01-31T19:00-05:00",
        "1/12/2024 1:00 PM,1/13/2024 1:00 PM,2/1/2024 1:00 PM",
    ],
)
def test_dates_as_people_write_them(dates, tmp_path):
    first, second, third = dates.split(",")
    data = from_text(tmp_path, f"when,x,y\n{third},3,1\n{first},1,0\n{second},2,1\n", time_column="when")
    features = only_window(data)
    assert np.argsort(features["x"]).tolist() == [0, 1, 2]
    assert features["pause"][1:] == pytest.approx(np.log2([1.1, 2.9]) - 1)  # 1 and 19 days, of a usual 10


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("x,y\n1,0\n2,1\noops,1\n", {}, "line 4, column x: 'oops' is no number"),
        ("x,y\n1,0\ninf,1\n2,1\n", {}, "line 3, column x: 'inf' is no number"),
        ("date,x,y\n01/02/2024,1,0\n01/03/2024,2,1\n", {}, "Set data.day_first"),
        ("date,x,y\n2024-01-01,1,0\nsoon,2,1\n2024-01-02,2,1\n", {}, "line 3, column date: 'soon' is no date"),
        ("time,x,y\n1,1,0\n,2,1\n", {}, "line 3, column time is empty"),
        ("id,x,y\na,1,0\na,2,1\n", {}, "has ids in id"),
        ("time,x,y\n1,1,0\n1,2,1\n2,1,0\n2,1,1\n", {}, "set data.id_column"),
        ("id,x,y\na,1,u\na,2,v\nb,2,v\n", {"id_column": "id", "task": "whole"}, "In sequence a, y is both"),
        ("x,y\n1,0\n2,1\n", {"task": "whole", "label_column": "z"}, "no column z"),
        ("id,time,x,y\na,1,1,0\na,1,2,1\n", {"id_column": "id"}, "several times within a sequence"),
        ("x,y\n1,0\n1,1\n", {}, "nothing to learn"),
    ],
)
def test_mistakes_are_named(text, settings, message, tmp_path):
    with pytest.raises(DataError, match=message):
        from_text(tmp_path, text, **settings).prepare_data()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1), st.integers(4, 9), st.booleans())
def test_rows_are_sorted_stably_and_each_is_answered_once(tmp_path_factory, rows, window, lookahead):
    assume(2 * len(set(rows)) > len(rows))
    ids, times = map(list, zip(*rows, strict=True))
    chunks = [
        Chunk("x", "row", part, {"id": [ids[at] for at in part], "t": [times[at] for at in part], "x": part})
        for part in (list(range(start, min(start + 5, len(rows)))) for start in range(0, len(rows), 5))
    ]
    table.write(folder := tmp_path_factory.mktemp("table"), chunks, Layout("id", "t", None, {"x": None}), None)
    windows = list(
        Part.all_of(table.Table(folder)).windows(SequenceSettings(task="steps", window=window, lookahead=lookahead))
    )
    assert [x for values, answered in windows for x in values[answered, 1]] == sorted(
        range(len(rows)), key=rows.__getitem__
    )
    assert all(len(values) <= window and (lookahead or answered[-1] == len(values) - 1) for values, answered in windows)


def test_memory_does_not_follow_the_rows(tmp_path):
    def peak(chunks):
        columns = {"id": [1, 2] * 10_000, "x": [0.5] * 20_000}
        each = (Chunk("x", "row", range(20_000), columns) for _ in range(chunks))
        tracemalloc.start()
        table.write(tmp_path, each, Layout("id", None, None, {"x": None}), None)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(32) < 1.3 * peak(8)
