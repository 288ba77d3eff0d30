# A class or a number for each of your sequences: set data.train, data.id_column and data.label_column.
kind: sequences
model:
  hidden: 128
  lr: 0.001
trainer:
  max_steps: 2000
