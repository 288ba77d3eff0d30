import json

import mlflow.pyfunc
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import root_mean_squared_error

import pipelines
from data_modules.errors import DataError
from data_modules.sequences.module import SequenceDataModule
from lit_modules.sequences.module import SequenceModel
from pipelines.tracking import catalog
from tests.helpers.data import readings
from tests.helpers.processes import tercet
from tests.helpers.training import stock_trainer, tiny

STEPS = ["data.task=steps", "data.label_column=total", "data.exclude=trend"]


def served(run_id):
    return mlflow.pyfunc.load_model(catalog.find(run_id).artifacts / "model")


def values(run_id, rows):
    return np.array([row["value"] for row in pipelines.predict(run_id, rows)])


def test_whole_sequences_from_training_to_serving(tmp_path):
    test = readings(20, seed=1).sample(frac=1, random_state=0)
    test.to_csv(tmp_path / "test.csv", index=False)
    layers = tiny("sequences", tmp_path, "trainer.max_steps=100", "model.lr=0.02", f"data.test={tmp_path / 'test.csv'}")
    result = pipelines.train(*layers)
    assert result.data == {"train": 54, "val": 6, "test": 20}
    assert result.metrics["test/accuracy"] == result.metrics["test/linear_accuracy"] == 1

    unlabelled = test.drop(columns="trend")
    piped = tercet("predict", result.run_id, "-", input=unlabelled.to_csv(index=False)).stdout
    rows = list(map(json.loads, piped.splitlines()))
    assert [[row["unit"], row["label"]] for row in rows] == test[
        ["unit", "trend"]
    ].drop_duplicates().to_numpy().tolist()
    assert served(result.run_id).predict(unlabelled).to_dict("records") == rows
    with pytest.raises(DataError, match="has no column push"):
        list(pipelines.predict(result.run_id, test.drop(columns="push")))

    found = pipelines.explain(result.run_id, tmp_path / "test.csv", tmp_path / "x.png", sequence="u1-3")
    assert (found.answer, sum(found.attention)) == ("down", pytest.approx(1))
    assert found.inputs["level"] == test[test["unit"] == "u1-3"].sort_values("step")["level"].tolist()
    assert Image.open(tmp_path / "x.png").width == 900


def test_each_step_is_answered_in_the_inputs_order_and_beats_the_baseline(tmp_path):
    layers = tiny("sequences", tmp_path, *STEPS, "trainer.max_steps=300", "model.lr=0.02", "model.hidden=16")
    run_id = pipelines.train(*layers).run_id
    test = readings(20, seed=1).sample(frac=1, random_state=0)
    test.loc[test.index[::9], "total"] = np.nan
    metrics = pipelines.evaluate(run_id, {"data.test": test})
    found, known = values(run_id, test), test["total"].notna()
    assert metrics["test/rmse"] == pytest.approx(root_mean_squared_error(test["total"][known], found[known]))
    assert metrics["test/rmse"] < metrics["test/linear_rmse"] / 2
    assert served(run_id).predict(test)["value"].tolist() == pytest.approx(found)


@pytest.mark.parametrize("lookahead", [False, True])
def test_cutting_off_the_future_leaves_earlier_answers_as_they_were(lookahead, tmp_path):
    series = readings().drop(columns=["unit", "trend"])
    series["step"] = np.random.default_rng(0).integers(1, 5, len(series)).cumsum()
    series.loc[::4, "level"] = np.nan
    settings = {"data": {"train": series, "label_column": "total", "window": 16, "lookahead": lookahead}}
    run_id = pipelines.train("sequences/steps", settings, "model.layers=2", "trainer.max_steps=5").run_id
    whole = values(run_id, series)
    for end in (1, 7, 16, 101):
        assert np.allclose(values(run_id, series[:end]), whole[:end], atol=1e-5) != lookahead


def test_folds_cover_every_sequence_and_make_an_ensemble(tmp_path):
    preset, *settings = tiny("sequences", tmp_path, *STEPS, "data.folds=2")
    stage = {"preset": preset} | dict(setting.split("=", 1) for setting in settings)
    (tmp_path / "folds.yaml").write_text(json.dumps({"stages": {"folds": stage}}))
    result = pipelines.run_pipeline(tmp_path / "folds.yaml")
    folds = [
        SequenceDataModule(**catalog.find(each.run_id).record.config["data"]).benchmarks["fold"] for each in result.runs
    ]
    assert sorted(number for fold in folds for number in fold.part.sequences) == list(range(60))

    test = readings(5, seed=1)
    mean = np.mean([values(each.run_id, test) for each in result.runs], 0)
    assert values(result.run_id, test) == pytest.approx(mean, abs=1e-6)
    rmse = pipelines.evaluate(result.run_id, {"data.test": test})["test/rmse"]
    assert rmse == pytest.approx(root_mean_squared_error(test["total"], mean))


def test_under_a_stock_trainer_with_ordinary_batches():
    data = SequenceDataModule(readings(), id_column="unit", label_column="mode", task="steps", window=8)
    model = SequenceModel(**data.shape, hidden=4)
    trainer = stock_trainer(max_epochs=2)
    trainer.fit(model, datamodule=data)
    (whole,) = trainer.validate(model, datamodule=data, verbose=False)
    (batched,) = stock_trainer().validate(model, data.held_out_batches("val"), verbose=False)
    assert batched == pytest.approx(whole)


def test_a_new_category_and_new_gaps_leave_an_inherited_network_as_it_was(tmp_path):
    layers = tiny("sequences", tmp_path)
    first = pipelines.load(pipelines.train(*layers, "name=first").run_id)
    rows = readings().replace({"mode": {"off": "idle"}})
    rows.loc[::5, "push"] = np.nan
    second = pipelines.load(pipelines.train(*layers, {"data.train": rows}, "init=first", "model.lr=1e-12").run_id)
    old, new = (
        dict(zip(model.hparams["features"], model.chosen.layers[0].cells[0].weight_ih_l0.T.tolist(), strict=True))
        for model in (first, second)
    )
    assert len(new.keys() - old.keys()) == 2
    for name, weights in new.items():
        assert weights == pytest.approx(old.get(name, [0] * 32), abs=1e-6)
