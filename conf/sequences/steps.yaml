# A class or a number at each step, from that step and earlier ones: set data.train and data.label_column.
kind: sequences
data:
  task: steps
model:
  noise: 0.15
  shift: 0.1
trainer:
  max_steps: 2500
