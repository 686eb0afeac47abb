title: MASSFormer
family: Transformer
source: hsibench.models.massformer:MASSFormer
citation: >-
  L. Sun et al., "MASSFormer: Memory-Augmented Spectral-Spatial Transformer for Hyperspectral Image
  Classification", IEEE TGRS, 2024. doi:10.1109/TGRS.2024.3392264

patch: 13
epochs: 100
batch: 32
lr: 0.0005
scaling: minmax # for pca=0: one global scale changes no whitened component
pca: 30
padding: zeros

model:
  width: 64
  depth: 2
  mlp_width: 512
  dropout: 0.1
  embedding_dropout: 0.2

scenes:
  salinas: {patch: 17}

limits:
  patch: {min: 7}
  bands: {min: 3}
  model.width: {min: 8, multiple_of: 8}
  model.depth: {min: 1}
  model.mlp_width: {min: 1}
  model.dropout: {min: 0, max: 1}
  model.embedding_dropout: {min: 0, max: 1}

rough: {ms_per_sample: 2.5, memory_mb: 150, weights_mb: 1.3}
