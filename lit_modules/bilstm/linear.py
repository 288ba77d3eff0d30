"""Two linear models over a text's terms, which answer beside the network.

The first is the usual baseline, an SVM on TF-IDF. The second sees only which terms are present, each scaled by how
much more one class uses it than the others do (NBSVM, Wang and Manning 2012).
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, normalize

MODELS = 2


class LinearPath(nn.Module):
    keys: Tensor  # of the terms, in order; the first is padding's
    idf: Tensor
    weights: Tensor  # terms x models x classes
    bias: Tensor
    texts: Tensor  # that it was fitted on

    def __init__(self, terms: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(terms, dtype=torch.int64))
        self.register_buffer("idf", torch.zeros(terms))
        self.register_buffer("weights", torch.zeros(terms, MODELS, classes))
        self.register_buffer("bias", torch.zeros(MODELS, classes))
        self.register_buffer("texts", torch.zeros(()))

    def forward(self, terms: Tensor, counts: Tensor) -> Tensor:
        """From B x K of each, B x models x classes."""
        present = counts.clamp(max=1)
        tf_idf = (1 + counts.clamp(min=1).log()) * present * self.idf[terms]
        features = normalize(torch.stack([tf_idf, present], 1), dim=2)  # B x models x K
        rows = MODELS * terms[:, None] + torch.arange(MODELS, device=terms.device)[:, None]
        sums = _weighted_sums(self.weights.flatten(0, 1), rows.flatten(0, 1), features.flatten(0, 1))
        return sums.view(-1, *self.bias.shape) + self.bias


def _weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Of the table's rows, from N x K of their numbers and weights."""
    if torch.compiler.is_exporting():  # ONNX has no bags, and would loop over them
        return (weights[:, None] @ embedding(rows, table))[:, 0]
    return embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


def mixed(later: LinearPath, earlier: LinearPath, columns: list[int], fitted: int) -> LinearPath:
    """The mean of two paths, weighted by their texts. A class that only one of them knows takes that one's weights.

    `columns` are the places of the earlier classes among the later ones, of which the first `fitted` were fitted.
    """
    keys = torch.cat([later.keys, earlier.keys]).unique()
    classes = later.bias.shape[1]
    shares = torch.zeros(2, classes)
    shares[0, :fitted] = later.texts
    shares[1, columns] = earlier.texts
    shares /= shares.sum(0)

    path = LinearPath(len(keys), classes)
    path.keys = keys
    path.texts = later.texts + earlier.texts
    idf_weight = torch.zeros(len(keys))
    for part, own, share in zip((later, earlier), (list(range(classes)), columns), shares, strict=True):
        rows = torch.searchsorted(keys, part.keys)
        widened = torch.zeros(len(rows), MODELS, classes)
        widened[..., own] = part.weights
        path.weights[rows] += share * widened
        path.bias[:, own] += share[own] * part.bias
        path.idf[rows] += part.texts * part.idf
        idf_weight[rows] += part.texts
    path.idf /= idf_weight
    return path
