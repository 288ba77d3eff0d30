"""Writes a run's model in a format that other programs read."""

from pathlib import Path

from data_modules.paths import expanded
from pipelines.config.merging import recorded_config
from pipelines.errors import UsageError
from pipelines.isolation import import_object
from pipelines.models.output_files import check_output
from pipelines.tracking import catalog


def export(run: str | Path, out: str | Path) -> None:
    """A GAN's generator or a BiLSTM as .onnx; word vectors in word2vec's formats: .bin, or .txt or .vec."""
    found = catalog.find(run)
    config = recorded_config(found.record.config)
    if not config.traits.export:
        raise UsageError(
            f"Run {found.id} is a {config.kind} run, and only a GAN, a BiLSTM and word vectors are exported."
        )
    path = expanded(out)
    check_output(path, [found])
    import_object(config.traits.export)(found, path)
