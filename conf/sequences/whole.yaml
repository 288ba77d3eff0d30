# A class or a number for each of your sequences: set data.train, data.id_column and data.label_column.
kind: sequences
trainer:
  max_steps: 3000
