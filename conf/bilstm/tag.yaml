# A tag for each token, such as its part of speech or its entity's type: set data.train.
kind: bilstm
data:
  task: tag
model:
  optimizer: row_adam
  crf: spans
  calibrate: true
  attention: positions
  character_dim: 64
  characters: auto
  adversarial: 0.1
trainer:
  max_epochs: 15
