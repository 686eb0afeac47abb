title: GAHT
family: Transformer
source: hsibench.models.gaht:GAHT
citation: >-
  S. Mei, C. Song, M. Ma, F. Xu, "Hyperspectral Image Classification Using Group-Aware Hierarchical
  Transformer", IEEE TGRS 60, 2022, doi:10.1109/TGRS.2022.3207933

patch: 7
epochs: 300
batch: 64
optimizer: sgd
lr: 1.0e-3
momentum: 0.9
weight_decay: 1.0e-4
scaling: minmax_centred
padding: reflect
augment: flip_or_rotate
select: best

model:
  groups: 2
  widths: [256, 128, 64]
  depths: [1, 1, 1]

limits:
  patch: {min: 2}
  model.groups: {one_of: [1, 2, 4, 8, 16, 32]}
  model.widths: {min: 32, multiple_of: 32}
  model.depths: {min: 1, as_long_as: model.widths}

rough: {ms_per_sample: 1.2, memory_mb: 100, weights_mb: 4}
