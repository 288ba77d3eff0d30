from typing import Annotated

from pydantic import Field

from lit_modules.settings import ModelSettings


class SequenceModelSettings(ModelSettings):
    headline_metrics = ("accuracy", "f1", "rmse", "linear_accuracy", "linear_rmse")
    deciding_metrics = ("f1", "rmse")
    plotted_metrics = ("loss", "f1", "accuracy", "rmse")

    hidden: int = Field(64, ge=1, le=4096)
    """Units in each layer and direction."""
    layers: int = Field(1, ge=1, le=16)
    """Stacked LSTM layers."""
    attention_dim: int = Field(16, ge=1, le=4096)
    """For steps, width of the layer that scores the attention."""
    linear: bool = True
    """Blend the network with the linear baseline, by weights fitted on validation data."""
    noise: float = Field(0.5, ge=0)
    """Noise that training adds to each input at each step, in standard deviations of the input."""
    shift: float = Field(0.2, ge=0)
    """Noise that training adds to each input, the same all along a sequence, as a sensor's offset would be."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on each layer's states."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """For classes, the share of a label's weight that is spread over all of them."""
    lr: float = Field(2e-3, gt=0)
    """AdamW's learning rate."""
    weight_decay: float = Field(0.05, ge=0)
    """AdamW's decoupled decay."""
    average_decay: float = Field(0.999, ge=0, lt=1)
    """Decay a step of the averaged weights, which are validated and kept; 0 is no averaging."""
    patience: Annotated[int, "patience", "resumable"] = Field(6, ge=0)
    """Stop after this many hundreds of steps with no better validation score; 0 never does."""
