title: ViT
family: Transformer
source: hsibench.models.vit:ViT
citation: >-
  A. Dosovitskiy et al., "An Image is Worth 16x16 Words: Transformers for Image Recognition at
  Scale", ICLR 2021

patch: 15
epochs: 100
batch: 100
optimizer: adam
lr: 1.0e-4
lr_decay: 0.7
lr_decay_every: 10
scaling: minmax
padding: zeros

model:
  width: 128
  depth: 6
  heads: 16
  head_width: 64
  mlp_width: 2048
  dropout: 0.1

limits:
  patch: {min: 3, multiple_of: 3}
  model.width: {min: 2}
  model.depth: {min: 1}
  model.heads: {min: 1}
  model.head_width: {min: 1}
  model.mlp_width: {min: 1}
  model.dropout: {min: 0, max: 0.9}

rough: {ms_per_sample: 7, memory_mb: 600, weights_mb: 25}
