# A class or a number at each step, from that step and earlier ones: set data.train and data.label_column.
kind: sequences
data:
  task: steps
model:
  noise: 0.15
  shift: 0.3
  dropout: 0.4
  weight_decay: 0.3
trainer:
  max_steps: 2500
