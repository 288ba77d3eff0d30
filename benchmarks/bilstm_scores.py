"""Test scores of a preset over three seeds, or those of its peer on the same examples."""

import tempfile
import time
from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

import numpy as np
import typer
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import pipelines
from data_modules.console import console
from data_modules.labelled.module import LabelledDataModule
from data_modules.text import vector_files
from lit_modules.bilstm.scores import flags
from lit_modules.bilstm.tags import as_bioes, span_f1
from pipelines.config.construction import new_data

SCORES = ("accuracy", "f1", "macro_f1", "calibration_error", "tfidf_accuracy", "tfidf_f1")
Examples = list[tuple[list[str], list[str]]]


def splits(data: LabelledDataModule) -> tuple[Examples, Examples, Examples]:
    """Training, validation, and the test data or else the fold."""
    words, classes = data.shape["words"], data.shape["classes"]
    training = [([words[n - 1] for n in text], [classes[n] for n in own]) for text, own in data.sample(10**9, 10**12)]
    validation, *_, test = (
        [(tokens, [label] if isinstance(label, str) else label) for tokens, label in split]
        for split in data.benchmarks.values()
    )
    return training, validation, test


def linear_peer(data: LabelledDataModule) -> str:
    """On the TF-IDF of words and word pairs: an SVM or, for several labels, one-against-rest logistic regression."""
    training, validation, test = splits(data)
    features = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    features.fit(" ".join(tokens) for tokens, _ in training)
    x, x_val, x_test = (features.transform(" ".join(text) for text, _ in each) for each in (training, validation, test))
    y, y_val, y_test = (flags([own for _, own in each], data.shape["classes"]) for each in (training, validation, test))
    if data.settings.task != "multilabel":
        svms = (LinearSVC(C=strength).fit(x, y.argmax(1)) for strength in (0.3, 1, 3))
        svm = max(svms, key=lambda each: each.score(x_val, y_val.argmax(1)))
        return f"SVM: accuracy {svm.score(x_test, y_test.argmax(1)):.2%}"
    model = OneVsRestClassifier(LogisticRegression(C=4, solver="liblinear")).fit(x, y)
    chances = model.predict_proba(x_val)
    threshold = max(np.arange(0.1, 0.55, 0.05), key=lambda each: f1_score(y_val, chances > each, average="micro"))
    found = model.predict_proba(x_test) > threshold
    micro, macro = (f1_score(y_test, found, average=kind, zero_division=0) for kind in ("micro", "macro"))
    return f"Logistic regression: micro F1 {micro:.2%}, macro F1 {macro:.2%}"


def crfsuite(data: LabelledDataModule, vectors: str) -> str:
    """On each token's and its neighbours' spellings, and on their clusters among the same vectors."""
    import pycrfsuite

    words, table = vector_files.read(vectors)
    directions = table / np.linalg.norm(table, axis=1, keepdims=True)
    labels = np.stack([KMeans(size, random_state=0).fit_predict(directions) for size in (50, 200, 500)], 1)
    clusters = dict(zip(words, labels.tolist(), strict=True))

    def own(token: str) -> Iterator[str]:
        lower = token.lower()
        yield from (f"word={lower}", f"start={lower[:3]}", f"end={lower[-3:]}", f"case={token[0].isupper()}")
        yield from (f"cluster{at}={number}" for at, number in enumerate(clusters.get(lower, ())))

    def features(tokens: list[str]) -> Any:
        around = (
            [(by, tokens[at + by]) for by in (-1, 0, 1) if 0 <= at + by < len(tokens)] for at in range(len(tokens))
        )
        return [[f"{by}:{feature}" for by, token in near for feature in own(token)] for near in around]

    training, _, test = splits(data)
    trainer = pycrfsuite.Trainer(params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False)
    for tokens, tags in training:
        trainer.append(features(tokens), tags)
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger = pycrfsuite.Tagger()
        tagger.open(file.name)
        found = [tagger.tag(features(tokens)) for tokens, _ in test]
    plain = dict(zip(data.shape["classes"], as_bioes(data.shape["classes"]), strict=True))
    true, found = ([[plain[tag] for tag in tags] for tags in each] for each in ([tags for _, tags in test], found))
    return f"CRFsuite: span F1 {span_f1(true, found):.2%}"


def main(layers: list[str], seeds: int = 3, peer: bool = False) -> None:
    """LAYERS are those of `tercet train`, with test data or a fold. A tagger's --peer needs python-crfsuite."""
    console.quiet = True
    config = pipelines.load_config(*layers)
    began = time.process_time()
    if peer:
        data = new_data(config)
        print(crfsuite(data, config.model.vectors) if config.data.task == "tag" else linear_peer(data))
        print(f"{time.process_time() - began:.0f} CPU seconds")
        return
    results = [pipelines.train(*layers, f"seed={seed}") for seed in range(seeds)]
    for name in (f"{split}/{score}" for split in ("best_val", "fold", "test") for score in SCORES):
        if name in results[0].metrics:
            values = [100 * result.metrics[name] for result in results]
            print(f"{name}: {fmean(values):.2f} ± {stdev(values) if seeds > 1 else 0:.2f}")
    print(f"{(time.process_time() - began) / seeds:.0f} CPU seconds a run")


if __name__ == "__main__":
    typer.run(main)
