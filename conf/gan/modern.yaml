# Residual networks, the relativistic loss and gradient penalties (R3GAN, Huang et al. 2024): set data.train.
kind: gan
data:
  batch_size: 64
model:
  architecture: residual
  outer_blocks: 1
  loss: relativistic
  updates: simultaneous
  augment: true
  burn_in: 20000
  noise_dim: 64
  lr: 1.0e-3
  beta1: 0
  beta2: 0.99
  average_decay: 0.9999
trainer:
  max_steps: 50000
