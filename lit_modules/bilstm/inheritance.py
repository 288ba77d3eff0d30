"""What a BiLSTM takes from the one that it starts from. Words and classes are matched by name."""

import json
from typing import Any

import torch
from torch import Tensor

from lit_modules.bilstm.design import Design
from lit_modules.bilstm.lexicon import UNKNOWN
from lit_modules.bilstm.networks import Network
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.bilstm.trained import Trained
from lit_modules.settings import MismatchError

State = dict[str, Tensor]

# The hyperparameters that neither the settings nor the data give, and that a resumed run takes from its checkpoint.
FOUND_LATE = (
    *("inherited_words", "inherited_classes", "value_scale", "terms"),
    *("pretrained_words", "gram_sizes", "dim", "character_dim", "characters", "adversarial"),
)


def is_update(design: Design, earlier: Design) -> bool:
    """Whether it learns the same job. With no class in common, the earlier classes are of another one."""
    return design.task == earlier.task and not set(design.classes).isdisjoint(earlier.all_classes)


def hyperparameters(design: Design, given: BiLSTMSettings, earlier: Design) -> dict[str, Any]:
    """Those that change. `given` is the settings before their defaults were settled."""
    found: dict[str, Any] = {"inherited_words": json.dumps(list(earlier.lexicon.rows))}
    if is_update(design, earlier):
        found["inherited_classes"] = [name for name in earlier.all_classes if name not in design.classes]
        found["value_scale"] = list(earlier.value_scale)
    if earlier.lexicon.pretrained and not design.lexicon.pretrained:
        found |= given.settled(pretrained=True).model_dump()
        found |= {"pretrained_words": earlier.pretrained_words, "dim": earlier.settings.dim}
        found["gram_sizes"] = list(earlier.gram_sizes)
    if given.characters == "auto":
        found["characters"] = earlier.settings.characters
    return found


def weights(design: Design, network: Network, earlier: Trained) -> State:
    """The state for `network`, which keeps its own rows for new words and classes."""
    theirs = earlier.scorer.network
    assert theirs is not None
    if theirs.settings.dim != design.settings.dim:
        raise MismatchError(f"a word has {theirs.settings.dim} numbers there and {design.settings.dim} here")
    own = network.state_dict()
    state = {name: weight for name, weight in theirs.state_dict().items() if not name.startswith("crf.")}
    state |= {name: weight.clone() for name, weight in own.items() if name.startswith("crf.")}

    rows = torch.tensor([earlier.design.lexicon.row(word) for word in design.lexicon.rows])
    known = rows != UNKNOWN
    known[UNKNOWN] = True
    vectors = torch.cat([state["words"], earlier.scorer.pretrained])
    state["words"] = vectors[rows].where(known[:, None], own["words"])

    state |= matched_outputs(own, design.all_classes, state, earlier.classes)
    if network.crf and theirs.crf:
        here, there = _in_both(design.all_classes, earlier.classes)
        to, of = torch.tensor([*here, -1]), torch.tensor([*there, -1])  # with a sentence's edge
        state["crf.transitions"][to[:, None], to] = theirs.crf.transitions[of[:, None], of]
    return state


def matched_outputs(own: State, classes: list[str], theirs: State, their_classes: list[str]) -> State:
    """The last layer, with the other network's rows for the classes that both have."""
    here, there = _in_both(classes, their_classes)
    matched = {}
    for name in ("output.weight", "output.bias"):
        if own[name].shape[1:] == theirs[name].shape[1:]:  # and otherwise loading names the difference
            matched[name] = own[name].clone()
            matched[name][here] = theirs[name][there]
    return matched


def _in_both(classes: list[str], their_classes: list[str]) -> tuple[list[int], list[int]]:
    here = [at for at, name in enumerate(classes) if name in their_classes]
    return here, [their_classes.index(classes[at]) for at in here]
