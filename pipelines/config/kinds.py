"""The models that Tercet ships, and what each adds to a run. A new one is registered here."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from data_modules.errors import suggest
from data_modules.images.settings import ImageSettings
from data_modules.labelled.settings import LabelledSettings
from data_modules.sequences.settings import SequenceSettings
from data_modules.text.settings import CorpusSettings
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.gan.settings import GANSettings
from lit_modules.sequences.settings import SequenceModelSettings
from lit_modules.settings import ModelSettings
from lit_modules.word2vec.settings import Word2VecSettings
from pipelines.config.custom import CustomDataSettings, CustomModelSettings
from pipelines.errors import UsageError


class Input(NamedTuple):
    """A setting that names a file, or a finished run whose artifact is that file."""

    kind: str  # of the run
    artifact: str
    read: str  # "module:function" from the file's path, and the data's settings, to the constructor's arguments


class Kind(NamedTuple):
    """Code is named as "module:name", and imported when it is needed."""

    data: Any  # the class of the data's settings
    model: type[ModelSettings]
    module: str | None = None  # the LightningModule
    served: str | None = None  # the subclass of `Served` that answers for its MLflow model
    artifacts: str | None = None  # logs a finished run's further files, given the run, the model and the data
    inputs: Mapping[str, Input] = {}  # by the setting's key
    init_file: str | None = None  # reads a file in `init`, given its path and the data's settings, as a checkpoint
    ensemble: str | None = None  # makes one model of several runs
    predict: str | None = None  # gives groups of answered rows, given the runs, the input and the overrides
    explain: str | None = None  # shows the attention, given the run, the input, a path and a sequence's id
    export: str | None = None  # writes a run's model, given the run and a path
    chooser: str | None = None  # settles the config's open settings, given it and a way to prepare its data
    may_be_open: tuple[str, ...] = ()  # the settings that take the value `auto`


KINDS = {
    "gan": Kind(
        ImageSettings,
        GANSettings,
        module="lit_modules.gan.module:GAN",
        served="pipelines.models.gan.served:Images",
        artifacts="pipelines.models.gan.artifacts:log_artifacts",
        export="pipelines.models.gan.export:export",
        chooser="pipelines.models.gan.recipe:choose",
        may_be_open=(
            *("data.image_size", "data.channels", "data.batch_size", "trainer.max_steps", "trainer.eval_every"),
            *("model.architecture", "model.width", "model.noise_dim", "model.loss", "model.augment"),
            *("model.lr", "model.beta1", "model.features", "model.score_samples"),
        ),
    ),
    "bilstm": Kind(
        LabelledSettings,
        BiLSTMSettings,
        module="lit_modules.bilstm.module:BiLSTM",
        served="pipelines.models.bilstm.served:Labels",
        artifacts="pipelines.models.bilstm.artifacts:log_artifacts",
        inputs={"model.vectors": Input("word2vec", "model/vectors.bin", "pipelines.models.bilstm.vectors:read")},
        ensemble="pipelines.models.bilstm.ensemble:load",
        predict="pipelines.models.bilstm.prediction:answers",
        explain="pipelines.models.bilstm.prediction:explain",
        export="pipelines.models.bilstm.export:export",
    ),
    "word2vec": Kind(
        CorpusSettings,
        Word2VecSettings,
        module="lit_modules.word2vec.module:Word2Vec",
        served="pipelines.models.word2vec.served:Vectors",
        artifacts="pipelines.models.word2vec.commands:log_artifacts",
        init_file="pipelines.models.word2vec.commands:read_for_init",
        export="pipelines.models.word2vec.commands:export",
    ),
    "sequences": Kind(
        SequenceSettings,
        SequenceModelSettings,
        module="lit_modules.sequences.module:SequenceModel",
        served="pipelines.models.sequences.served:Answers",
        artifacts="pipelines.models.sequences.artifacts:log_artifacts",
        ensemble="pipelines.models.sequences.prediction:ensemble_of",
        predict="pipelines.models.sequences.prediction:answers",
        explain="pipelines.models.sequences.prediction:explain",
    ),
}
DATA_KINDS = {
    "images": ImageSettings,
    "labelled": LabelledSettings,
    "corpus": CorpusSettings,
    "sequences": SequenceSettings,
}
DATA_MODULES = {
    "images": "data_modules.images.module:ImageDataModule",
    "labelled": "data_modules.labelled.module:LabelledDataModule",
    "corpus": "data_modules.text.corpus:CorpusDataModule",
    "sequences": "data_modules.sequences.module:SequenceDataModule",
}


def is_import_path(value: object) -> bool:
    return isinstance(value, str) and ":" in value


def model_settings(name: str) -> type[ModelSettings]:
    return KINDS[name].model if name in KINDS else CustomModelSettings


def final_scores(name: str, metrics: Iterable[str]) -> list[str]:
    """The headline metrics among a run's. One of the finished model stands in for those from along the way."""
    headline = sorted(filter(model_settings(name).is_headline, metrics))
    final = [metric for metric in headline if not metric.startswith("val/")]
    return final if final and name in KINDS else headline


def kind_of(name: Any, data_kind: Any = None) -> Kind:
    if isinstance(name, str) and name in KINDS:
        return KINDS[name]
    if not is_import_path(name):
        cause = f"There is no kind of model called {name}." if name else "No model is named."
        raise UsageError(
            f"{cause} Start with a preset, such as gan/quick, or set kind to one of {', '.join(KINDS)}, "
            "or to your own module:Class."
        )
    data = CustomDataSettings if is_import_path(data_kind) else DATA_KINDS.get(str(data_kind))
    if not data:
        raise UsageError(
            f"kind={name} needs data.kind: one of {', '.join(DATA_KINDS)}, or your own LightningDataModule, "
            f"as module:Class.{suggest(str(data_kind), DATA_KINDS)}"
        )
    return Kind(data, CustomModelSettings, served="pipelines.models.custom.served:Predictions")
