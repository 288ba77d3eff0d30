# The convolutional SNGAN of Miyato et al. 2018, with the hinge loss, on your images: set data.train.
kind: gan
data:
  batch_size: 64
model:
  loss: hinge
  spectral_norm: true
  d_steps: 5
  noise_dim: 128
  beta1: 0
  beta2: 0.9
  average_decay: 0.999
trainer:
  max_steps: 100000
