import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lit_modules.settings import ModelSettings


class BiLSTMSettings(ModelSettings):
    headline_metrics = ("accuracy", "f1", "rmse", "tfidf_f1", "tfidf_rmse")
    deciding_metrics = ("f1", "rmse")
    plotted_metrics = ("loss", "f1", "accuracy", "rmse")

    encoder: Literal["softmax", "mlp", "rnn", "lstm", "bilstm"] = "bilstm"
    """softmax and mlp see the mean of the words, with no attention or pooling; the others read them in order."""
    hidden: int = Field(100, ge=1, le=4096)
    """Units in each layer and direction."""
    layers: int = Field(1, ge=1, le=16)
    """Stacked layers of the encoder."""
    peepholes: bool = False
    """Let an LSTM's gates see its cell."""
    merge: Literal["concat", "sum"] = "concat"
    """How the two directions' states are joined."""
    attention: Literal["zhou", "structured", "positions", "none"] = "zhou"
    """One vector over tanh H; several hops; for tagging, from each position; or none, which takes the last states."""
    hops: int = Field(4, ge=1, le=64)
    """Rows of structured attention."""
    attention_dim: int = Field(64, ge=1, le=4096)
    """Width of the layer that scores structured attention, and attention from each position."""
    penalty: float = Field(0.1, ge=0)
    """Weight of the penalty that keeps the hops apart."""
    max_pool: bool = False
    """Also give the classifier each unit's maximum over the text."""
    entity_states: bool = False
    """For relations, also give the classifier the mean state and word of each entity."""
    position_dim: int = Field(0, ge=0, le=1024)
    """For relations, length of the vectors of a word's distance to each entity; 0 leaves them out."""
    crf: bool | Literal["spans"] = False
    """Tag each sentence as a whole, with a CRF; spans does so if the tags mark spans, and are weighed alike."""
    linear: bool = False
    """Blend the network with two linear models over words and word pairs, by weights fitted on validation data."""
    calibrate: bool = False
    """Fit the probabilities, and the thresholds of labels and of spans, to validation data."""

    vectors: Annotated[str | None, "input", "resumable"] = Field(None, min_length=1)
    """Pretrained word vectors: a word2vec run, or a word2vec or GloVe file."""
    freeze: bool = False
    """Leave the pretrained vectors as they are."""
    dim: int = Field(100, ge=1, le=4096)
    """Length of a word's vector, where there are no pretrained ones."""
    character_dim: int | None = Field(None, ge=0, le=1024)
    """Length of the vector of a word's spelling; by default 32, or 0 for affixes beside model.vectors."""
    characters: Literal["affixes", "convolution", "auto"] = "affixes"
    """What reads that spelling. auto is the convolution for spans and otherwise affixes, or what `init`'s model has."""

    excerpt: int | None = Field(None, ge=1)
    """Train the network on this many tokens of a longer text, drawn anew each time. Pairs stay whole."""
    word_dropout: float = Field(0.1, ge=0, lt=1)
    """Share of the words that training sees as unknown."""
    input_dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout on the words' vectors."""
    state_dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout on each layer's states."""
    output_dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout on what the classifier is given for a text."""
    adversarial: float | None = Field(None, ge=0)
    """Also train on inputs moved the worst way by this share of their length; by default 0.15 with model.vectors."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Share of a label's weight that is spread over all classes."""
    class_weights: Literal["none", "sqrt", "balanced"] = "none"
    """Weigh each class by the inverse of its frequency, or by the square root of that."""

    optimizer: Literal["adam", "row_adam", "adadelta"] = "adam"
    """row_adam is Adam with no momentum or decay for words' vectors, so a step moves only those in its batch."""
    lr: float | None = Field(None, gt=0)
    """The learning rate; by default 0.002 for Adam and 1 for AdaDelta."""
    weight_decay: float = Field(0, ge=0)
    """For AdaDelta the L2 penalty; for Adam, decoupled decay."""
    average_decay: float = Field(0.999, ge=0, lt=1)
    """Decay a step of the averaged weights, which are validated and kept; 0 is no averaging."""
    patience: Annotated[int, "patience", "resumable"] = Field(5, ge=0)
    """Stop after this many epochs, each taken as 25 to 2,000 steps, with no better validation score; 0 never does."""

    @property
    def recurrent(self) -> bool:
        return self.encoder not in ("softmax", "mlp")

    def has_crf(self, marks_spans: bool) -> bool:
        return marks_spans and self._weighs_tags_alike if self.crf == "spans" else bool(self.crf)

    @property
    def _weighs_tags_alike(self) -> bool:
        return self.class_weights == "none" and not self.label_smoothing

    def gains_from_bf16_on_cpu(self) -> bool:
        return "lstm" in self.encoder and not self.peepholes

    def settled(self, pretrained: bool) -> Self:
        """Pretrained vectors cover rare words better than affixes, which then only help to memorise the texts."""
        usual = {"character_dim": 0, "adversarial": 0.15} if pretrained else {"character_dim": 32, "adversarial": 0.0}
        if self.characters == "convolution":
            usual["character_dim"] = 32
        return self.model_copy(update={name: value for name, value in usual.items() if getattr(self, name) is None})

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.peepholes and self.encoder not in ("lstm", "bilstm"):
            raise ValueError("model.peepholes needs model.encoder=lstm or bilstm")
        if self.crf is True and not self._weighs_tags_alike:
            raise ValueError("a CRF takes neither model.class_weights nor model.label_smoothing")
        return self

    def refuses(self, data_shape: dict[str, Any]) -> str | None:
        task = data_shape["task"]
        suited = ("positions", "none") if task == "tag" else ("zhou", "structured", "none")
        if self.recurrent and self.attention not in suited:
            return f"With data.task={task}, model.attention must be one of: {', '.join(suited)}."
        if self.characters == "convolution" and self.character_dim == 0:
            return "model.characters=convolution needs a model.character_dim over 0."
        if task != "relations" and (self.entity_states or self.position_dim):
            return "model.entity_states and model.position_dim need data.task=relations."
        of_others: dict[str, dict[str, Any]] = {
            "tag": {"max_pool": self.max_pool, "linear": self.linear, "excerpt": self.excerpt},
            "relations": {"excerpt": self.excerpt},
            "regress": {"class_weights": self.class_weights != "none", "label_smoothing": self.label_smoothing},
        }
        unsuited = of_others.get(task, {}) | {"crf": task != "tag" and self.crf is True}
        for name, is_set in unsuited.items():
            if is_set:
                default = type(self).model_fields[name].default
                return f"data.task={task} can't use model.{name}: set it to {json.dumps(default)}."
        if data_shape.get("paired") and not (self.recurrent and self.attention != "none"):
            return "Pairs of texts need a recurrent model.encoder, and model.attention."
        return None
