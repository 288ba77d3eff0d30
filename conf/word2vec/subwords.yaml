# Skip-gram with fastText's character n-grams, which gives any word a vector: set data.train.
kind: word2vec
model:
  subwords: true
trainer:
  max_epochs: 5
  log_every: 4
