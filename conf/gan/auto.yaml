# The recipe for your own pictures, sized to them and to the device: set data.train.
kind: gan
data:
  image_size: auto
  channels: auto
  batch_size: auto
model:
  architecture: auto
  width: auto
  noise_dim: auto
  loss: auto
  augment: auto
  lr: auto
  beta1: auto
  beta2: 0.99
  average_decay: 0.9999
  features: auto
  score_samples: auto
trainer:
  max_steps: auto
  eval_every: auto
