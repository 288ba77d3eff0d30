# The relation between two entities marked <e1> and <e2>: set data.train, and model.vectors if you have any.
kind: bilstm
data:
  task: relations
  holdout: 0.05
model:
  linear: true
  calibrate: true
  max_pool: true
  entity_states: true
  word_dropout: 0.2
  input_dropout: 0.4
  label_smoothing: 0.1
  lr: 0.003
  patience: 8
trainer:
  max_epochs: 18
