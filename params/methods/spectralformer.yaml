title: SpectralFormer
family: Transformer
source: hsibench.models.spectralformer:SpectralFormer
citation: >-
  D. Hong, Z. Han, J. Yao, L. Gao, B. Zhang, A. Plaza and J. Chanussot, "SpectralFormer: Rethinking
  Hyperspectral Image Classification With Transformers", IEEE TGRS 60:5518615, 2022.
  doi:10.1109/TGRS.2021.3130716

patch: 7 # 1 is the pixel-wise form
epochs: 300
batch: 64
lr: 0.0005
lr_decay: 0.9
lr_decay_every: 30
weight_decay: 0.005
scaling: minmax_band
padding: symmetric

model:
  group_size: 3 # bands in a token
  width: 64
  depth: 5
  mlp_width: 8
  dropout: 0.1

scenes:
  pavia_university: {epochs: 480, lr_decay_every: 48, model.group_size: 7}
  houston2013: {epochs: 600, lr_decay_every: 60}

limits:
  model.group_size: {min: 1}
  model.width: {min: 1}
  model.depth: {min: 1}
  model.mlp_width: {min: 1}
  model.dropout: {min: 0, max: 1}

rough: {ms_per_sample: 8, memory_mb: 400, weights_mb: 1.5}
