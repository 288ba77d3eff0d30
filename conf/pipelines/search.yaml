# Searches the classifier's settings, then trains the best with three seeds: on embedded docstrings, or on data.train.
stages:
  tune:
    preset: bilstm/classify
    data.train: embedded://docstrings
    trials: 20
    search:
      model.lr: {low: 0.001, high: 0.02, log: true}
      model.input_dropout: {low: 0.1, high: 0.6}
      model.word_dropout: {low: 0.0, high: 0.4}
      model.hidden: [50, 100]
  final:
    preset: best:tune
    sweep:
      seed: [0, 1, 2]
