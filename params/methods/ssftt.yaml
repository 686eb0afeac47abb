title: SSFTT
family: Transformer
source: hsibench.models.ssftt:SSFTT
citation: >-
  L. Sun, G. Zhao, Y. Zheng and Z. Wu, "Spectral-Spatial Feature Tokenization Transformer for
  Hyperspectral Image Classification", IEEE TGRS 60:5522214, 2022. doi:10.1109/TGRS.2022.3144158

patch: 13
epochs: 100
batch: 64
lr: 0.001
scaling: minmax # for pca=0: one global scale changes no whitened component
pca: 30
padding: zeros

model:
  width: 64
  tokens: 4
  mlp_width: 8
  dropout: 0.1

limits:
  patch: {min: 5}
  bands: {min: 3}
  model.width: {min: 8, multiple_of: 8}
  model.tokens: {min: 1}
  model.mlp_width: {min: 1}
  model.dropout: {min: 0, max: 1}

rough: {ms_per_sample: 0.35, memory_mb: 100, weights_mb: 1}
