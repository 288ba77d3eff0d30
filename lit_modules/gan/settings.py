from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, model_validator

from lit_modules.settings import ModelSettings

IMPORT_PATH = r"^[\w.]+:[\w.]+$"
LossName = Literal["non_saturating", "minimax", "hinge", "relativistic", "moments"]
Architecture = Literal["dcgan", "residual", "modulated"]
Schedule = Literal["constant", "linear", "cosine"]
Features = Literal["random", "resnet18", "dinov2", "inception", "none"]
OF_A_TRAINED_DISCRIMINATOR = ("discriminator", "gamma", "penalty_every", "spectral_norm", "d_steps", "d_lr", "updates")
_OR_IMPORT_PATH = WrapValidator(lambda value, check: value if ":" in str(value) else check(value))


class GANSettings(ModelSettings):
    headline_metrics = ("fid", "fd_*", "precision_*", "recall_*")
    deciding_metrics = ("fid", "fd_*")
    plotted_metrics = ("?_loss", "d_real", "d_fake", "gap")

    generator: Annotated[str | None, "code"] = Field(None, pattern=IMPORT_PATH)
    """Your own generator, as module:Class, in place of the architecture's."""
    discriminator: Annotated[str | None, "code"] = Field(None, pattern=IMPORT_PATH)
    """Your own discriminator, as module:Class, in place of the architecture's."""
    architecture: Architecture = "dcgan"
    """Strided convolutions; residual networks; or a generator whose noise modulates each layer, and the DCGAN's D."""
    blocks: int = Field(2, ge=1, le=16)
    """Residual blocks at each resolution below the image's own."""
    outer_blocks: int = Field(0, ge=0, le=16)
    """Residual blocks at the image's own resolution."""
    width: int = Field(64, ge=1, le=1024)
    """Scales the channels of every layer; the coarsest have 4 to 8 times this many."""
    noise: Literal["normal", "uniform"] = "normal"
    """The generator's input: standard normal, or uniform on [-1, 1]."""
    noise_dim: int = Field(100, ge=1, le=65536)
    """Length of the noise vector."""
    loss: Annotated[LossName, _OR_IMPORT_PATH, "code"] = "non_saturating"
    """What the players minimise, or your own, as module:function. With moments, D compares ResNet-18's features."""
    resnet_folder: Annotated[str | None, "input", "scoring", "resumable"] = None
    """A folder with the model.safetensors of timm/resnet18.a1_in1k; by default it is downloaded when needed."""
    gamma: float | None = Field(None, ge=0)
    """Weight of the R1 and R2 penalties; by default 0 or, with the relativistic loss, what suits the image's size."""
    penalty_every: int = Field(4, ge=1)
    """Steps between penalties, each of which weighs that much more."""
    spectral_norm: bool = False
    """Divide each of the discriminator's weight matrices by its largest singular value."""
    augment: bool = False
    """Show the discriminator each image with random colours, a shift and a hole, so that it can't memorise them."""
    augment_share: float | None = Field(None, gt=0, le=1)
    """The share of the images that each of those three changes befalls; by default all or, with a burn-in, 0.4."""
    flip: bool = False
    """Train on the images' mirror images too; not for writing or digits."""
    d_steps: int = Field(1, ge=1)
    """Moves of the discriminator, each on its own batch, to one of the generator."""
    updates: Literal["alternating", "simultaneous"] = "alternating"
    """Whether the generator's gradient is taken after the discriminator's move, or at the same point."""
    norm: Literal["batch", "virtual"] = "batch"
    """The DCGAN generator's normalisation in training: by its batch, or by a fixed reference batch."""
    reference_size: int = Field(64, ge=2, le=4096)
    """Noise vectors in the reference batch."""
    lr: float = Field(2e-4, gt=0)
    """Adam's learning rate."""
    d_lr: float | None = Field(None, gt=0)
    """The discriminator's own rate; by default the same."""
    schedule: Schedule = "constant"
    """How both rates fall to 0 over the run."""
    burn_in: int = Field(0, ge=0)
    """Steps over which augmentation rises from nothing, gamma falls to a tenth, and the rates to a quarter."""
    accumulate: int = Field(1, ge=1, le=1024)
    """Take each batch in this many parts, whose gradients add up, to save memory."""
    beta1: float = Field(0.5, ge=0, lt=1)
    """Adam's decay of the gradient's mean."""
    beta2: float = Field(0.999, ge=0, lt=1)
    """Adam's decay of the gradient's square."""
    average_decay: float = Field(0.99, ge=0, lt=1)
    """Decay a step of the averaged generator, which draws all samples; 0 is no averaging."""
    compile: bool = False
    """Pass the networks through torch.compile before capture; repays its start-up on long GPU runs."""
    features: Annotated[Features, "scoring"] = "random"
    """Where scores compare images: in a fixed untrained network, or a pretrained one. none skips them."""
    features_folder: Annotated[str | None, "input", "scoring", "resumable"] = None
    """A folder with the pretrained network's weights; by default they are downloaded."""
    score_samples: Annotated[int, "scoring"] = Field(2000, ge=2, le=100_000)
    """Generated images in a score, and at most as many real ones. Scores compare only at equal counts."""
    patience: Annotated[int, "patience", "resumable"] = Field(0, ge=0)
    """Stop after this many scores without a lower Fréchet distance; 0 never stops."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.patience and self.features == "none":
            raise ValueError("patience needs a score: set model.features")
        if self.generator and self.norm == "virtual":
            raise ValueError("norm=virtual is a layer of the DCGAN's generator: leave it out with model.generator")
        return self

    @property
    def has_schedule(self) -> bool:
        return self.schedule != "constant"

    @property
    def rates_change(self) -> bool:
        return self.has_schedule or self.burn_in > 0

    @property
    def passes_a_step(self) -> int:
        return self.accumulate

    @property
    def scoring_folder(self) -> str | None:
        return self.features_folder or (self.resnet_folder if self.features == "resnet18" else None)

    def refuses(self, data_shape: dict[str, Any]) -> str | None:
        if self.discriminator and data_shape.get("classes"):
            return "Your own discriminator is given no classes: set data.conditional=false, or leave it out."
        for name, cause in self._idle().items():
            default = type(self).model_fields[name].default
            if getattr(self, name) and getattr(self, name) != default:
                spelt = "null" if default is None else str(default).lower()
                return f"model.{name} has no effect {cause}: change that, or set model.{name}={spelt}"
        return None

    def _idle(self) -> dict[str, str]:
        """The settings that others rule out, each with the cause."""
        idle = {}
        if self.loss == "moments":
            idle = dict.fromkeys(OF_A_TRAINED_DISCRIMINATOR, "with model.loss=moments")
        elif self.features != "resnet18":
            idle["resnet_folder"] = f"with model.loss={self.loss} and model.features={self.features}"
        if self.architecture != "residual":
            idle["outer_blocks"] = f"with model.architecture={self.architecture}"
        if self.architecture == "modulated":
            idle |= dict.fromkeys(["blocks", "norm"], "with model.architecture=modulated")
        if not self.augment:
            idle["augment_share"] = "with model.augment=false"
        return idle

    def needs_compiler(self, on_gpu: bool) -> str | None:
        return "model.compile=true" if self.compile else None

    def settled(self, pixels: int) -> Self:
        """With the default gamma for images of this many pixels."""
        area = pixels / 32**2
        if self.loss != "relativistic":
            usual = 0.0
        elif self.burn_in:  # through R3GAN's 0.05 at 32 pixels and 150 at 256, and then with the area
            usual = min(0.05 * area**1.925, 150 * area / 64)
        else:
            usual = 0.1 * area
        return self.model_copy(update={"gamma": usual if self.gamma is None else self.gamma})

    def gains_from_bf16_on_cpu(self) -> bool:
        return self.architecture != "residual" and not (self.generator or self.discriminator)

    def located(self) -> Self:
        folders = {name: getattr(self, name) for name in ("features_folder", "resnet_folder")}
        absolute = {name: str(Path(folder).expanduser().absolute()) for name, folder in folders.items() if folder}
        return self.model_copy(update=absolute)

    def fetch(self) -> None:
        from lit_modules.gan import features, resnet

        if self.loss == "moments":
            resnet.stored_weights(self.resnet_folder)
        if self.features != "none":
            features.load(self.features, self.scoring_folder)
