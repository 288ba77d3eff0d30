# Tell which library a docstring's summary comes from: under two minutes, with no download.
kind: bilstm
data:
  train: embedded://docstrings
model:
  optimizer: row_adam
  linear: true
  calibrate: true
trainer:
  max_epochs: 4
