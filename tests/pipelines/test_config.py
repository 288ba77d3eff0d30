import subprocess
import sys
from typing import get_args

import pytest

import pipelines
from pipelines import UsageError, load_config
from pipelines.cli import display
from pipelines.cluster.devices import for_this_machine
from pipelines.config.files import as_yaml
from pipelines.config.roles import Role
from pipelines.config.schema import fields
from tests.helpers.processes import ROOT
from tests.helpers.training import MODEL_PRESETS, small_data_for


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["gan/quik"], "Did you mean gan/quick?"),
        (["gan/quick", "model.widht=3"], "no setting model.widht. Did you mean model.width?"),
        (["gan/quick", "modle.width=3"], "Did you mean model.width?"),
        (["gan/quick", "batch_size=3"], "Did you mean data.batch_size?"),
        (["gan/quick", "model.seed=3"], "Did you mean seed?"),
        (["gan/quick", "model=3"], "There is no setting model."),
        (["gan/quick", "model.loss=minmax"], "Did you mean minimax?"),
        (["gan/quick", "model.lr=nan"], "model.lr=nan: input should be a finite number"),
        (["gan/quick", "data.image_size=16"], "32 to 1,024 pixels"),
        (["gan/quick", "data.channels=2"], "should be 1, 3 or 4"),
        (["gan/quick", "trainer.max_steps=1.5"], "valid integer"),
        (["gan/quick", "trainer.max_steps=null"], "set trainer.max_steps or trainer.max_epochs"),
        (["gan/quick", "trainer.precision=16-mixed"], "Did you mean bf16-mixed?"),
        (["gan/quick", "cluster.setup=export HF_TOKEN=abcdef"], "a secret mustn't stand in a job script"),
        (["gan/quick", "cluster.partition=a\nrm x"], "one line"),
        (["seed=1"], "No model is named"),
    ],
)
def test_mistakes_name_their_cause(layers, message):
    with pytest.raises(UsageError) as error:
        load_config(*layers)
    assert message in str(error.value)


@pytest.mark.parametrize("text", ["007", "no", "1e3", "a: b", "${oc.env:HOME}", "${", "[1]", "a=b", "花 #1"])
def test_text_stays_text(text):
    assert load_config("gan/quick", f"name={text}").name == text


def test_later_layers_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("model:\n  lr: 3e-4\n  width: 8\n")
    config = load_config("gan/quick", tmp_path / "mine.yaml", "model.width=6", {"data": {"channels": 3}, "seed": 2})
    assert (config.model.lr, config.model.width, config.data.channels, config.seed) == (3e-4, 6, 3, 2)
    assert (config.name, config.data.batch_size) == ("gan-quick", 64)
    assert load_config("gan/quick", "cluster/slurm", "cluster=null").cluster is None


def test_a_limit_lifts_the_presets_limit():
    epochs = load_config("gan/quick", "trainer.max_epochs=500").trainer
    both = load_config("gan/quick", "trainer.max_epochs=5", "trainer.max_steps=7").trainer
    assert (epochs.max_epochs, epochs.max_steps, both.max_epochs, both.max_steps) == (500, None, 5, 7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    text = "name: café\r\nmodel:\r\n  # width: 3\r\ncluster:\r\n  time: 12:00:00\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    config = load_config("gan/quick", tmp_path / "a.yaml")
    assert (config.name, config.model.width, config.cluster.time) == ("café", 32, "12:00:00")


@pytest.mark.parametrize("text", ["a: [", "- a", "seed: 1\nseed: 2", "seed: !!python/name:os.getcwd", "\tseed: 1"])
def test_a_broken_file_is_named(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError, match=r"a\.yaml"):
        load_config("gan/quick", tmp_path / "a.yaml")


def test_printed_settings_can_be_trained_from(tmp_path):
    config = load_config("gan/quick", "cluster/slurm", 'cluster.setup=["module load a", "b"]', "name=007")
    for text in (display.annotated(config), as_yaml(config.model_dump())):
        (tmp_path / "all.yaml").write_text(text)
        assert load_config(tmp_path / "all.yaml") == config
    assert all(field.description for _, field in fields(type(config)))


@pytest.mark.parametrize("preset", MODEL_PRESETS)
def test_every_preset_trains(preset, tmp_path):
    own_data = small_data_for(preset, tmp_path)
    if preset.startswith("gan/"):
        own_data.append("model.score_samples=8")
    result = pipelines.train(preset, *own_data, "trainer.max_steps=1")
    assert (result.status, result.steps) == ("FINISHED", 1)


@pytest.mark.parametrize(
    ("layers", "has_bf16", "precision"),
    [
        (["gan/quick"], True, "bf16-mixed"),
        (["gan/quick"], False, "32-true"),
        (["gan/quick", "trainer.precision=32"], True, "32-true"),
        (["gan/quick", "gan/modern"], True, "32-true"),
        (["bilstm/quick"], True, "bf16-mixed"),
        (["bilstm/quick", "model.peepholes=true"], True, "32-true"),
    ],
)
def test_a_cpu_takes_bf16_only_where_that_is_faster(layers, has_bf16, precision, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert for_this_machine(load_config(*layers, "trainer.accelerator=cpu")).trainer.precision == precision


@pytest.mark.parametrize("preset", MODEL_PRESETS)
def test_every_role_that_a_field_declares_is_known(preset):
    declared = {
        mark for _, field in fields(type(load_config(preset))) for mark in field.metadata if isinstance(mark, str)
    }
    assert declared | {"patience"} == set(get_args(Role))  # word2vec never stops early


def test_a_count_is_shown_without_decimals():
    shown = display.metrics({"a/count": 60.0, "b/accuracy": 1.0, "c/loss": 2.5, "d/speed": 1234.5678})
    assert [value for _, value in shown] == ["60", "1.000", "2.500", "1,235"]


def test_settings_and_help_need_no_heavy_import():
    code = "import sys, pipelines.cli, pipelines.training.commands\n"
    code += "print({'torch', 'mlflow', 'datasets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


LAUGHS = "a0: &a0 {x: 1, y: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000, "nested over 32 deep"),
        ("a: &a {b: *a}", "contains itself"),
        (LAUGHS, "unfolds to over"),
        ("# " + "x" * 10**6, "over 1,000,000 bytes"),
    ],
    ids=range(4),
)
def test_a_file_past_the_limits_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(pipelines.UsageError, match=message):
        pipelines.load_config("gan/quick", tmp_path / "a.yaml")
