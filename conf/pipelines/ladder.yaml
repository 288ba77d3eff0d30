# What each idea buys, from softmax regression to a BiLSTM with attention: on embedded docstrings, or on data.train.
stages:
  plain:
    preset: bilstm/classify
    data.train: embedded://docstrings
    model.linear: false
    model.attention: none
    sweep:
      model.encoder: [softmax, mlp, rnn, lstm, bilstm]
      seed: [0, 1, 2]
  attention:
    preset: bilstm/classify
    data.train: embedded://docstrings
    sweep:
      model.linear: [false, true]
      seed: [0, 1, 2]
