title: Deep-ViT
family: Transformer
source: hsibench.models.deepvit:DeepViT
citation: >-
  D. Zhou et al., "DeepViT: Towards Deeper Vision Transformer", arXiv:2103.11886, 2021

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
  width: 1024
  depth: 4
  heads: 8
  head_width: 64
  mlp_width: 2048
  dropout: 0.1

limits:
  patch: {min: 3, multiple_of: 3}
  model.width: {min: 2}
  model.depth: {min: 1}
  model.heads: {min: 2}
  model.head_width: {min: 1}
  model.mlp_width: {min: 1}
  model.dropout: {min: 0, max: 0.9}

rough: {ms_per_sample: 14, memory_mb: 900, weights_mb: 105}
