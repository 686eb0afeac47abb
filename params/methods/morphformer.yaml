title: morphFormer
family: Transformer
source: hsibench.models.morphformer:MorphFormer
citation: >-
  S. K. Roy, A. Deria, C. Shah, J. M. Haut, Q. Du and A. Plaza, "Spectral-Spatial Morphological
  Attention Transformer for Hyperspectral Image Classification", IEEE TGRS 61:5503615, 2023.
  doi:10.1109/TGRS.2023.3242346

patch: 11
epochs: 500
batch: 64
lr: 0.0005
lr_decay: 0.9
lr_decay_every: 50
weight_decay: 0.005
select: first_best

model:
  kernel_sizes: [3, 5] # of the erosions and dilations, one for each block
  dropout: 0.1

limits:
  patch: {min: 5}
  bands: {min: 9}
  model.kernel_sizes: {one_of: [1, 3, 5, 7]}
  model.dropout: {min: 0, max: 1}

rough: {ms_per_sample: 7, memory_mb: 400, weights_mb: 1.1}
