title: S2Mamba
family: Mamba
source: hsibench.models.s2mamba:S2Mamba
citation: >-
  G. Wang, X. Zhang, Z. Peng, T. Zhang and L. Jiao, "S2Mamba: A Spatial-spectral State Space Model
  for Hyperspectral Image Classification", IEEE TGRS, 2025. doi:10.1109/TGRS.2025.3530993

patch: 7
epochs: 400
batch: 64
optimizer: adamw
lr: 0.0005
lr_decay: 0.99
lr_decay_every: 1
weight_decay: 0.005
scaling: standard
padding: symmetric

model:
  width: 64
  dropout: 0.4 # also the rate of stochastic depth

scenes:
  pavia_university: {patch: 11, model.dropout: 0.1}
  houston2013: {patch: 9, epochs: 100, lr: 0.0001, model.dropout: 0.1}
  longkou: {patch: 9}

limits:
  patch: {min: 2}
  model.width: {min: 2}
  model.dropout: {min: 0, max: 0.9}

rough: {ms_per_sample: 1.8, memory_mb: 200, weights_mb: 0.5}
