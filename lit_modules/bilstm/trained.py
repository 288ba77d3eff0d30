"""The parts of a BiLSTM that predict. They open without Lightning, whose import takes seconds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import embedding

from lit_modules.bilstm import terms
from lit_modules.bilstm.calibration import Calibration
from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.design import Design
from lit_modules.bilstm.lexicon import UNKNOWN
from lit_modules.bilstm.linear import MODELS, LinearPath
from lit_modules.bilstm.lookup import LookupLSTM
from lit_modules.bilstm.networks import Dropout, Network
from lit_modules.bilstm.prediction import Forward, Predictor
from lit_modules.bilstm.spelling import Spelling
from lit_modules.kernels import use_stock_kernels, without_tf32

FEWEST_FOR_LOOKUP = 64  # texts; for fewer, a loop over the steps costs more than it saves


class Scorer(nn.Module):
    """The members, which are the network and the linear models, and the calibration that weighs them.

    Without a network it is the TF-IDF baseline.
    """

    pretrained: Tensor

    def __init__(
        self,
        network: Network | None,
        pretrained: Tensor,
        linear: LinearPath | None = None,
        calibration: Calibration | None = None,
        spelling: Spelling | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.linear = linear
        self.calibration = calibration
        self.spelling = spelling
        self.register_buffer("pretrained", pretrained)

    def forward(self, features: Tensor, terms: Tensor | None = None, counts: Tensor | None = None) -> Tensor:
        """From the lexicon's descriptions of B x T words, and the texts' terms: B x 1 x classes, or B x T x classes."""
        logits, _ = self.read(features, self.pretrained)
        return self.weighed(self.members(logits, terms, counts))

    def read(self, features: Tensor, pretrained: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The network's logits and attention."""
        if self.network is None:
            return None, None
        return self.network(self.network.embed(features, pretrained, Dropout()), features[..., 0], Dropout())

    def members(self, logits: Tensor | None, terms: Tensor | None, counts: Tensor | None) -> Tensor:
        """B x answers x members x classes."""
        if self.linear is None:
            assert logits is not None
            return logits[:, :, None]
        linear = self.linear(terms, counts)[:, None]
        return linear[:, :, :1] if logits is None else torch.cat([logits[:, :, None], linear], 2)

    def weighed(self, members: Tensor) -> Tensor:
        return members[:, :, 0] if self.calibration is None else self.calibration(members)


class Trained(Predictor):
    """`shared` says that all ranks predict together. They take the same batches in turn, however many they are."""

    def __init__(self, design: Design, scorer: Scorer, shared: bool = False) -> None:
        super().__init__(_decision(design, scorer))
        self.design = design
        self.scorer = scorer
        self.shared = shared
        self._device = scorer.pretrained.device
        self._keys = None if scorer.linear is None else scorer.linear.keys.cpu().numpy()
        if self._device.type == "cuda":
            use_stock_kernels()

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any], device: str) -> "Trained":
        design = Design.of(checkpoint["hyper_parameters"])
        state = checkpoint["state_dict"]
        with torch.random.fork_rng([]):
            network = design.network()
        scorer = Scorer(network, state["pretrained"], design.linear(), design.calibration(), design.spelling())
        best_step = state["best"][-1]
        chosen = "kept." if best_step else "averaged."
        scorer.load_state_dict({name: state[name.replace("network.", chosen, 1)] for name in scorer.state_dict()})
        return cls(design, scorer.to(device).eval().requires_grad_(False))

    @property
    def word_counts(self) -> dict[str, int]:
        return self.design.word_counts

    def forward_for(self, vocabulary: list[str], texts: int) -> Forward:
        features, pretrained = self._described(vocabulary)
        hashes = terms.hashes_of(vocabulary)
        read = self._lookup(features, pretrained) if texts >= FEWEST_FOR_LOOKUP else None

        def forward(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            words = torch.from_numpy(numbers).to(self._device)
            bag: list[Any] = [None, None]
            if self._keys is not None:
                known = terms.known_terms(hashes[numbers], self._keys)
                bag = [torch.from_numpy(each).to(self._device) for each in known]
            with torch.no_grad(), without_tf32(), torch.autocast(self._device.type, enabled=False):
                logits, attention = read(words) if read else self.scorer.read(features[words], pretrained)
                answers = self.weighed(self.scorer.members(logits, *bag))
            return answers.cpu().numpy(), None if attention is None else attention.cpu().numpy()

        return forward

    def _described(self, vocabulary: list[str]) -> tuple[Tensor, Tensor]:
        """The words' descriptions, and the pretrained vectors that those point into."""
        lexicon = self.design.lexicon
        features = torch.from_numpy(lexicon.describe(vocabulary)).to(self._device)
        if self.scorer.spelling is None:
            return features, self.scorer.pretrained
        # A table for these words alone: the pretrained among them, then the unknown ones, spelt.
        rows = features[:, 0]
        frozen = (rows >= lexicon.learnt).nonzero()[:, 0]
        unknown = (rows == UNKNOWN).nonzero()[:, 0]
        places, spelt = self.scorer.spelling([vocabulary[number - 1] for number in unknown.tolist()])
        table = torch.cat([self.scorer.pretrained[rows[frozen] - lexicon.learnt], spelt])
        rows[torch.cat([frozen, unknown[places]])] = lexicon.learnt + torch.arange(len(table), device=self._device)
        return features, table

    def weighed(self, members: Tensor) -> Tensor:
        return self.scorer.weighed(members)

    def own_share(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        return batches[dist.get_rank() :: dist.get_world_size()] if self.shared else batches

    def gathered(self, table: np.ndarray) -> np.ndarray:
        if not self.shared:
            return table
        summed = torch.from_numpy(table).to(self._device)
        dist.all_reduce(summed)
        return summed.cpu().numpy()

    def _lookup(self, features: Tensor, pretrained: Tensor) -> Any:
        """A faster `Scorer.read` of these words' numbers, where there is one."""
        network = self.scorer.network
        settings = self.design.settings
        plain_lstm = "lstm" in settings.encoder and not settings.peepholes
        has_onednn = features.is_cpu and torch.backends.mkldnn.is_available()
        inputs_are_words = not (settings.position_dim or self.design.paired)  # and depend on nothing around them
        if network is None or not (plain_lstm and has_onednn and inputs_are_words):
            return None
        keep = Dropout()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            vectors = network.embed(features[None], pretrained, keep)[0]
            first = LookupLSTM(network.layers[0], vectors)  # type: ignore[arg-type]
        rows = features[:, 0]
        return lambda words: network(embedding(words, vectors), rows[words], keep, first(words, (words > 0).sum(1)))


class Members(Trained):
    """Answers with every member's logits, side by side, for fitting a calibration."""

    def __init__(self, design: Design, scorer: Scorer, shared: bool) -> None:
        super().__init__(design, scorer, shared)
        self.width *= 1 + MODELS * (scorer.linear is not None)

    def weighed(self, members: Tensor) -> Tensor:
        return members.flatten(2)

    def rows(self, logits: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return logits


def _decision(design: Design, scorer: Scorer) -> Decision:
    calibration = scorer.calibration or Calibration([1], len(design.all_classes))
    crf = scorer.network and scorer.network.crf
    mean, spread = design.value_scale
    return Decision(
        design.task,
        design.all_classes,
        calibration.thresholds.cpu().numpy(),
        bool(calibration.needs_a_label),
        crf.transitions.detach().cpu().numpy() if crf else None,
        crf.allowed.cpu().numpy() if crf else None,
        (mean, spread),
    )
