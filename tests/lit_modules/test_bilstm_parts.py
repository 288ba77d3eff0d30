"""Cells, attention and scores against their equations and other libraries."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lit_modules.bilstm.attention import PositionAttention, StructuredAttention, ZhouAttention, overlap
from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.lookup import LookupLSTM
from lit_modules.bilstm.prediction import Prediction
from lit_modules.bilstm.recurrence import Recurrence
from lit_modules.bilstm.scores import examine, safe_names
from lit_modules.bilstm.tags import as_bioes, span_f1, spans

LENGTHS = torch.tensor([3, 6, 1, 5])
REAL = torch.arange(6) < LENGTHS[:, None]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 6, 5, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(("kind", "peepholes"), [("rnn", False), ("lstm", False), ("bilstm", False), ("bilstm", True)])
def test_states_and_gradients_equal_those_of_a_packed_layer(kind, peepholes, x):
    ours = Recurrence(kind, 5, 7, peepholes).double()  # peepholes start closed
    theirs = (nn.RNN if kind == "rnn" else nn.LSTM)(5, 7, bidirectional=kind == "bilstm").double()
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(ours.cells.parameters()), theirs.parameters())
    expected, _ = pad_packed_sequence(theirs(pack_padded_sequence(x, LENGTHS, True, False))[0], True)
    found = torch.cat(ours(x, LENGTHS), -1) * REAL[..., None]
    torch.testing.assert_close(found, expected)
    weights = torch.randn_like(found)
    torch.testing.assert_close(
        torch.autograd.grad(found, [x, *ours.cells.parameters()], weights),
        torch.autograd.grad(expected, [x, *theirs.parameters()], weights),
    )


def graves(cell, peepholes, text):
    """Equations 3 to 7 of Graves, Jaitly and Mohamed 2013."""
    w_ci, w_cf, w_co = peepholes
    h = c = torch.zeros(cell.hidden_size, dtype=torch.float64)
    for word in text:
        i, f, g, o = (cell.weight_ih_l0 @ word + cell.weight_hh_l0 @ h + cell.bias_ih_l0 + cell.bias_hh_l0).chunk(4)
        c = torch.sigmoid(f + w_cf * c) * c + torch.sigmoid(i + w_ci * c) * torch.tanh(g)
        yield (h := torch.sigmoid(o + w_co * c) * torch.tanh(c))


def test_peepholes_follow_the_paper(x):
    layer = Recurrence("bilstm", 5, 7, peepholes=True).double()
    nn.init.normal_(layer.peepholes)
    found, expected = torch.cat(layer(x, LENGTHS), -1)[REAL], []
    for text, length in zip(x, LENGTHS, strict=True):
        forward = torch.stack(list(graves(layer.cells[0], layer.peepholes[:, 0, 0], text[:length])))
        backward = torch.stack(list(graves(layer.cells[1], layer.peepholes[:, 1, 0], text[:length].flip(0))))
        expected.append(torch.cat([forward, backward.flip(0)], 1))
    torch.testing.assert_close(found, expected := torch.cat(expected))
    weights, inputs = torch.randn_like(found), [x, *layer.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(found, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


def test_attention_follows_the_papers(x):
    zhou, lin, each = (a.double() for a in (ZhouAttention(5), StructuredAttention(5, 4, 3), PositionAttention(5, 4)))
    for at, length in enumerate(LENGTHS):
        h = x[at, :length]
        alpha = torch.softmax(zhou.w.weight[0] @ torch.tanh(h.T), 0)
        torch.testing.assert_close(zhou(x, REAL)[0][at], torch.tanh(h.T @ alpha))

        a = torch.softmax(lin.ws2.weight @ torch.tanh(lin.ws1.weight @ h.T), 1)
        read, weights = lin(x, REAL)
        torch.testing.assert_close(read[at], (a @ h).flatten())
        torch.testing.assert_close(overlap(weights)[at], torch.linalg.matrix_norm(a @ a.T - torch.eye(3)) ** 2)

        expected = nn.functional.scaled_dot_product_attention(each.wq(h), each.wk(h), h)
        torch.testing.assert_close(each(x, REAL)[0][at, :length], expected)


def report(task, classes, gold, predicted):
    def predict(texts):
        for _, labels in zip(texts, predicted, strict=True):
            labels = [labels] if isinstance(labels, str) else labels
            yield Prediction(0.1 / len(classes) + 0.9 * np.eye(len(classes))[list(map(classes.index, labels))], None)

    return examine([(["x"], label) for label in gold], predict, Decision.plain(task, classes))


@given(
    st.lists(st.tuples(st.sampled_from("abcz"), st.sampled_from("abcd")), min_size=1).filter(lambda p: p[0][0] != "z")
)
def test_scores_equal_scikit_learns_and_an_unknown_label_is_a_mistake(pairs):
    gold, predicted = zip(*pairs, strict=True)
    found = report("classify", list("abcd"), gold, predicted)
    assert found.summary["accuracy"] == pytest.approx(metrics.accuracy_score(gold, predicted))
    assert found.summary["f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="macro"), abs=1e-6)
    for name, scores in found.by_class.items():
        expected = metrics.precision_recall_fscore_support(
            gold, predicted, labels=[name], average=None, zero_division=0
        )
        assert list(scores.values()) == pytest.approx([value[0] for value in expected[:3]])


def test_semevals_score():
    a12, a21, b12, other = classes = ["A(e1,e2)", "A(e2,e1)", "B(e1,e2)", "Other"]
    gold, predicted = [a12, a12, a21, b12, b12, other, other], [a12, a21, a21, b12, other, a12, other]
    # A: 2 right, of 4 predicted and 3 true. B: 1 right, of 1 and 2.
    assert report("relations", classes, gold, predicted).summary["f1"] == pytest.approx((4 / 7 + 2 / 3) / 2)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-x I-x O B-y", [(0, 2, "x"), (3, 4, "y")]),
        ("B-x B-x I-y I-y", [(0, 1, "x"), (1, 2, "x"), (2, 4, "y")]),
        ("O I-x I-x", [(1, 3, "x")]),
        ("S-x B-x E-x I-x", [(0, 1, "x"), (1, 3, "x"), (3, 4, "x")]),
        ("B I O", [(0, 2, "")]),
    ],
)
def test_spans_are_read_as_conlleval_reads_them(tags, expected):
    assert list(spans(tags.split())) == expected


def test_a_span_counts_only_if_it_is_whole_and_never_crosses_sentences():
    gold, predicted = [["B-x", "I-x", "B-y"], ["I-y", "O"]], [["B-x", "O", "B-y"], ["I-y", "B-x"]]
    assert span_f1(gold, predicted) == pytest.approx(2 * 2 / (3 + 4))
    assert report("tag", ["B-x", "B-y", "I-x", "I-y", "O"], gold, predicted).summary["f1"] == pytest.approx(4 / 7)
    assert "span_f1" not in report("tag", ["NOUN", "O"], [["NOUN"]], [["O"]]).summary


@given(st.lists(st.text("aA_1(/.正负"), unique=True))
def test_metric_names_are_safe_and_distinct(classes):
    names = safe_names(classes).values()
    assert len({name.lower() for name in names}) == len(classes)
    assert all(name.isascii() and name.replace("_", "a").isalnum() for name in names)


@pytest.mark.parametrize("kind", ["lstm", "bilstm"])
def test_looking_the_products_up_equals_the_layer(kind):
    torch.manual_seed(0)
    layer, vectors, lengths = Recurrence(kind, 5, 7, False), 3 * torch.randn(9, 5), torch.tensor([6, 1, 4])
    words = torch.randint(9, (3, 6))
    with torch.no_grad():
        torch.testing.assert_close(LookupLSTM(layer, vectors)(words, lengths), layer(vectors[words], lengths))


SCHEMES = {  # the letters of a span of one token, and of a longer one's first, middle and last
    "IOB2": "BBII",
    "IOE2": "EIIE",
    "BIOES": "SBIE",
    "BILOU": "UBIL",
    "BMES": "SBME",
    "BMEWO": "WBME",
    "IOB1": "IIII",
    "IOE1": "IIII",
}
chunks = st.lists(st.tuples(st.sampled_from(["O", "PER", "E-MAIL"]), st.integers(1, 3)), min_size=1, max_size=6)


@given(chunks, st.sampled_from(list(SCHEMES)), st.sampled_from(["{0}-{1}", "{0}_{1}", "{1}-{0}"]))
def test_every_scheme_gives_the_same_spans(chunks, scheme, form):
    single, first, middle, last = SCHEMES[scheme]
    tags, expected = [], []
    for at, (kind, length) in enumerate(chunks):
        letters = [single] if length == 1 else [first, *middle * (length - 2), last]
        if scheme == "IOB1" and at and chunks[at - 1][0] == kind:
            letters[0] = "B"
        if scheme == "IOE1" and chunks[at + 1 : at + 2] and chunks[at + 1][0] == kind:
            letters[-1] = "E"
        if kind != "O":
            expected.append((len(tags), len(tags) + length, kind))
        tags += ["O" if kind == "O" else form.format(letter, kind) for letter in letters]
    classes = sorted({*tags, form.format("I", "PER")})
    plain = dict(zip(classes, as_bioes(classes), strict=True))
    assert list(spans([plain[tag] for tag in tags])) == expected


def test_f1_is_of_spans_in_bmes_and_beside_a_stray_tag():
    classes = ["O", "B-X", "M-X", "E-X", "S-X", "_"]
    scores = report("tag", classes, [["B-X", "M-X", "E-X", "S-X", "_"]], [["B-X", "E-X", "O", "S-X", "O"]]).summary
    assert scores["f1"] == scores["span_f1"] == 0.5
    assert not as_bioes(["N", "S", "U", "E", "M"])
