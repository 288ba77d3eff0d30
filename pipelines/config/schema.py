"""The settings that all models share. Each field's default, help and roles stand here alone."""

from collections.abc import Iterable, Iterator
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.fields import FieldInfo

from data_modules.secrets import redact
from lit_modules.settings import ModelSettings
from pipelines.config.files import parse_collection
from pipelines.config.kinds import Kind, kind_of

AUTO = "auto"


def _also_spelt(**others: Any) -> BeforeValidator:
    """Accepts Lightning's other spellings of a value."""
    return BeforeValidator(lambda value: others.get(str(value), value))


def _as_list(value: Any) -> Any:
    value = parse_collection(value)
    return [] if value is None else value if isinstance(value, list) else [value]


Lines = Annotated[list[str], BeforeValidator(_as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)


class CallbackSettings(Section):
    class_path: str
    init_args: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, given: Any) -> Any:
        values = {"class_path": given} if isinstance(given, str) else given
        if not isinstance(values, dict) or not {"class_path"} <= values.keys() <= {"class_path", "init_args"}:
            raise ValueError("write each as module:Class, or as {class_path: module:Class, init_args: {name: value}}")
        module, _, name = str(values["class_path"]).replace(":", ".").rpartition(".")
        return {
            "class_path": f"{module or 'lightning.pytorch.callbacks'}:{name}",
            "init_args": values.get("init_args") or {},
        }


class TrainerSettings(Section):
    accelerator: Annotated[Literal["cpu", "cuda"] | None, _also_spelt(auto=None, gpu="cuda")] = None
    """By default cuda where there is a GPU, and in a cluster job."""
    devices: Annotated[int | None, _also_spelt(**{"auto": None, "-1": None})] = Field(None, ge=1)
    """GPUs, or CPU processes, on each node; by default every visible GPU that the batch can keep busy."""
    num_nodes: int = Field(1, ge=1)
    """Machines; more than one needs a cluster preset or torchrun."""
    precision: Annotated[
        Literal["32-true", "bf16-mixed"] | None, _also_spelt(**{"32": "32-true", "bf16": "bf16-mixed"})
    ] = None
    """By default bf16-mixed on GPUs that have it and, for most GANs, on such CPUs; otherwise 32-true."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads of each rank, on which the CPU's rounding depends; by default its share of the cores."""
    backend: Literal["nccl", "gloo"] | None = None
    """How ranks talk; by default nccl on GPUs. With gloo, two nodes can share one GPU."""
    capture: Annotated[bool | None, "incidental"] = None
    """Replay the step as CUDA graphs on a GPU; by default unless the step runs your own code."""
    callbacks: Annotated[list[CallbackSettings], BeforeValidator(_as_list), "code"] = []
    """Lightning callbacks, each as module:Class or as {class_path: module:Class, init_args: {name: value}}."""
    max_steps: int | None = Field(None, ge=1)
    """Batches to train on."""
    max_epochs: int | None = Field(None, ge=1)
    """Passes over the data. Either limit lifts an earlier one; of two set together, the lower counts."""
    log_every: Annotated[int, "repeat"] = Field(50, ge=1)
    """Steps between points of the curves, each the mean since the last."""
    eval_every: int | None = Field(None, ge=1)
    """Steps between pictures and scores; by default an epoch or, for a GAN and word2vec, a twentieth of the run."""
    stop_unless: Annotated[str | None, "repeat"] = Field(None, pattern=r"^.+ [<>]=( -?(inf|\d+(\.\d+)?(e[-+]?\d+)?))+$")
    """Set by a search, as in `val/f1 >= 0.6 0.7`: what the best score so far must reach at each validation in turn."""
    checkpoint_every: Annotated[int | None, "incidental"] = Field(None, ge=1)
    """Steps between checkpoints; by default one is saved every minute."""
    keep_checkpoints: Annotated[int, "incidental"] = Field(2, ge=0)
    """Newest checkpoints kept under their step's name, beside last.ckpt."""
    keep_snapshots: Annotated[int, "incidental"] = Field(8, ge=0, le=100)
    """Points of a GAN's run, evenly spread, whose players are kept for `tercet equilibrium`."""

    @property
    def ranks(self) -> int:
        return self.num_nodes * (self.devices or 1)


class ClusterSettings(Section):
    partition: str | None = None
    """The SLURM partition."""
    account: str | None = None
    """The account to charge."""
    time: str = Field("04:00:00", pattern=r"^(\d+-)?\d+(:\d+){0,2}$")
    """Time limit of one stay in the queue's nodes, as sbatch writes it; the job then requeues itself."""
    memory: str | None = None
    """Memory on each node, such as 64G."""
    cpus_per_device: int = Field(4, ge=1)
    """Cores for each rank."""
    warning_seconds: int = Field(120, ge=1, le=65535)
    """How long before the time limit the job saves and requeues."""
    options: Lines = []
    """Further sbatch options, each as --name=value; they override Tercet's."""
    setup: Lines = []
    """Shell lines that run first, such as `module load cuda`."""

    @field_validator("partition", "account", "memory", "options", "setup")
    @classmethod
    def _fit_for_a_script(cls, value: str | list[str] | None) -> str | list[str] | None:
        for line in [value] if isinstance(value, str) else value or []:
            if not line.isprintable():
                raise ValueError("each entry must be one line of plain text")
            if redact(line) != line:
                raise ValueError(
                    "a secret mustn't stand in a job script: export it in your shell, and the job inherits it"
                )
        return value

    @field_validator("options")
    @classmethod
    def _are_options(cls, options: list[str]) -> list[str]:
        if not all(option.startswith("--") for option in options):
            raise ValueError("write each option as --name or --name=value")
        return options


class Config[DataT: BaseModel, ModelT: ModelSettings](Section):
    kind: Annotated[str, "code"]
    """Which model to train: gan, bilstm, word2vec, sequences, or your own LightningModule, as module:Class."""
    name: Annotated[str | None, "incidental"] = Field(None, min_length=1, max_length=250)
    """The run's name; by default the preset's."""
    experiment: Annotated[str, "repeat"] = Field("tercet", min_length=1, max_length=250)
    """The MLflow experiment."""
    seed: Annotated[int, "repeat"] = Field(0, ge=0, lt=2**63)
    """Decides the first weights, the order of the data and all noise."""
    deterministic: bool = True
    """Use only algorithms that repeat bit for bit. false is faster."""
    init: Annotated[str | None, "input", "resumable"] = Field(None, min_length=1)
    """A run whose weights this one starts from; for word2vec, also a file of vectors."""
    upload_source: Annotated[bool, "incidental", "resumable"] = False
    """Send MLflow the text of the source files that the run imports, and not only their hashes."""
    data: DataT
    model: ModelT
    trainer: Annotated[TrainerSettings, "resumable"]
    cluster: Annotated[ClusterSettings | None, "incidental", "resumable"] = None
    _open_keys: frozenset[str] = frozenset()

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if not (self.trainer.max_steps or self.trainer.max_epochs):
            raise ValueError("set trainer.max_steps or trainer.max_epochs")
        return self

    @property
    def traits(self) -> Kind:
        return kind_of(self.kind, self.get("data.kind"))

    @property
    def open_keys(self) -> frozenset[str]:
        """The settings that are `auto`. Until they are chosen, they hold values that only stand in."""
        return self._open_keys

    def leaving_open(self, keys: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._open_keys = frozenset(keys)
        return copy

    def located(self) -> Self:
        """The same, with paths that hold in any working folder."""
        return self.model_copy(update={"data": self.get("data").located(), "model": self.model.located()})

    def get(self, key: str) -> Any:
        """By a key such as `trainer.devices`."""
        return reduce(getattr, key.split("."), self)

    def changed(self, section: str, **values: Any) -> Self:
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def with_value(self, key: str, value: Any) -> Self:
        section, _, name = key.rpartition(".")
        return self.changed(section, **{name: value}) if section else self.model_copy(update={name: value})


def fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted key."""
    for name, field in schema.model_fields.items():
        options = get_args(field.annotation) if isinstance(field.annotation, UnionType) else [field.annotation]
        sections = [each for each in options if isinstance(each, type) and issubclass(each, BaseModel)]
        if sections and not prefix:
            yield from fields(sections[0], f"{name}.")
        else:
            yield prefix + name, field
