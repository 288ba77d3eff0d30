# A class or a number at each step, from that step and earlier ones: set data.train and data.label_column.
kind: sequences
data:
  task: steps
trainer:
  max_steps: 3000
