title: GSC-ViT
family: Transformer
source: hsibench.models.gsc_vit:GSCViT
citation: >-
  Z. Zhao, X. Xu, S. Li, A. Plaza, "Hyperspectral Image Classification Using Groupwise Separable
  Convolutional Vision Transformer Network", IEEE TGRS 62, 2024, doi:10.1109/TGRS.2024.3377610

patch: 8
epochs: 200
batch: 128
optimizer: adamw
lr: 1.0e-3
weight_decay: 0.05
scaling: minmax_centred
padding: reflect
augment: flip_or_rotate
select: best

model:
  stem_width: 256
  widths: [128, 64]
  heads: 1
  groups: 16
  dropout: 0.1

limits:
  patch: {min: 8, multiple_of: 4}
  model.stem_width: {min: 16, multiple_of: 16}
  model.widths: {min: 16, multiple_of: 16}
  model.heads: {min: 1}
  model.groups: {one_of: [1, 2, 4, 8, 16]}
  model.dropout: {min: 0, max: 0.9}

scenes:
  indian_pines: {model.heads: 16, model.groups: 8}
  longkou: {model.heads: 4}
  botswana: {model.groups: 8}

rough: {ms_per_sample: 1.2, memory_mb: 200, weights_mb: 2}
