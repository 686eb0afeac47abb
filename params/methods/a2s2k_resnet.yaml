title: A2S2K-ResNet
family: CNN
source: hsibench.models.a2s2k_resnet:A2S2KResNet
citation: >-
  S. K. Roy, S. Manna, T. Song and L. Bruzzone, "Attention-Based Adaptive Spectral-Spatial Kernel
  ResNet for Hyperspectral Image Classification", IEEE TGRS 59(9):7831-7843, 2021.
  doi:10.1109/TGRS.2020.3043267

patch: 9
epochs: 200
batch: 16
lr: 0.001
scaling: minmax # for pca=0: one global scale changes no whitened component
pca: 1000 # every component: pca is capped at the band count
padding: zeros
select: best
early_stopping_epochs: 20

model:
  width: 24
  merge_width: 128

scenes:
  salinas: {pca: 15}

limits:
  patch: {min: 7, max: 11} # the head pools one 5x5 window
  bands: {min: 7}
  model.width: {min: 1}
  model.merge_width: {min: 1}

rough: {ms_per_sample: 18, memory_mb: 400, weights_mb: 1.5}
