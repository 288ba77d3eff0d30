"""What a BiLSTM's training lowers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_modules.bilstm.crf import CRF
from lit_modules.bilstm.design import Design


class Objective(nn.Module):
    """Each text's loss. Classes that only an earlier model had are left out, so that training doesn't unlearn them."""

    targets: Tensor
    weights: Tensor

    def __init__(self, design: Design, class_counts: Sequence[int], examples: int) -> None:
        super().__init__()
        self._design = design
        settings = design.settings
        counts = torch.tensor(class_counts).float()
        power = {"none": 0, "sqrt": 0.5, "balanced": 1}[settings.class_weights]
        if design.task == "multilabel":
            self.register_buffer("weights", ((examples - counts).clamp(min=1) / counts) ** power)  # of a true label
            return
        weights = counts**-power
        # Batches hold texts of like length, so a mean over a batch's own tokens would favour those of short texts.
        weights *= examples / (weights * counts).sum()
        smoothed = (1 - settings.label_smoothing) * torch.eye(len(counts)) + settings.label_smoothing / len(counts)
        self.register_buffer("weights", weights)
        self.register_buffer("targets", functional.pad(weights[:, None] * smoothed, (0, 0, 0, 1)))  # then padding's

    def forward(self, logits: Tensor, answers: Tensor, crf: CRF | None) -> Tensor:
        design = self._design
        logits = logits.float()
        if crf:
            return self.weights[0] * crf(logits, answers)
        if design.inherited_classes:
            logits = logits[..., : len(design.classes)]
        if design.task == "regress":
            mean, spread = design.value_scale
            return (logits[:, 0] - (answers - mean) / spread).square().sum(1)
        if design.task == "multilabel":
            targets = answers.lerp(answers.new_full((), 0.5), design.settings.label_smoothing)
            losses = functional.binary_cross_entropy_with_logits(
                logits[:, 0], targets, reduction="none", pos_weight=self.weights
            )
            return losses.sum(1)
        return -(self.targets[answers] * logits.log_softmax(-1)).sum((1, 2))
