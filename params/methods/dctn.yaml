title: DCTN
family: Transformer
source: hsibench.models.dctn:DCTN
citation: >-
  Y. Zhou, X. Huang, X. Yang, J. Peng, Y. Ban, "DCTN: Dual-Branch Convolutional Transformer Network
  With Efficient Interactive Self-Attention for Hyperspectral Image Classification", IEEE TGRS 62,
  2024, doi:10.1109/TGRS.2024.3364143

patch: 15
epochs: 200
batch: 100
optimizer: adam
lr: 1.0e-4
lr_decay: 0.7
lr_decay_every: 10
scaling: minmax
padding: zeros

model:
  width: 320
  groups: 5
  early_depth: 4
  late_depth: 8
  late_width: 512
  drop_path: 0.1

limits:
  patch: {min: 5}
  bands: {min: 19}
  model.width: {min: 16, multiple_of: 8}
  model.groups: {min: 1, divides: model.width}
  model.early_depth: {min: 1}
  model.late_depth: {min: 1}
  model.late_width: {min: 32, multiple_of: 8}
  model.drop_path: {min: 0, max: 0.9}

scenes:
  indian_pines: {model.width: 440, model.groups: 11}

rough: {ms_per_sample: 40, memory_mb: 2200, weights_mb: 175}
