# Any number of labels for each of your texts: set data.train, and model.vectors if you have any.
kind: bilstm
data:
  task: multilabel
  max_length: 100000
model:
  optimizer: row_adam
  linear: true
  calibrate: true
  excerpt: 200
  freeze: true
  word_dropout: 0.2
  lr: 0.003
  patience: 5
trainer:
  max_epochs: 30
