# Which digit a picture shows, read a line of pixels at a time: half a minute, with no download.
kind: sequences
data:
  train: embedded://digits
  id_column: image
  label_column: digit
trainer:
  max_steps: 1000
