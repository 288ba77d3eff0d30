from typing import TYPE_CHECKING

from pipelines.cluster import gpus
from pipelines.config import construction
from pipelines.config.merging import recorded_config
from pipelines.errors import UsageError
from pipelines.models.loading import on_the_best_device
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run

if TYPE_CHECKING:
    from lit_modules.gan.module import GAN
    from lit_modules.gan.trained import TrainedGAN


def load_gan(run: Run) -> "GAN":
    if run.record.config["kind"] != "gan":
        raise UsageError(f"Run {run.id} is no GAN.")
    return on_the_best_device([run])


def load_for_drawing(run: Run) -> "GAN | TrainedGAN":
    """Sooner than `load_gan`, unless the run has a user's code."""
    config = recorded_config(run.record.config)
    if config.kind != "gan" or construction.code_of_model(config):
        return load_gan(run)
    from lit_modules.gan.trained import TrainedGAN

    return TrainedGAN(checkpoints.read(checkpoints.weights_file(run)), gpus.best_device())
