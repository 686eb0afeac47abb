title: 3D-CNN
family: CNN
source: hsibench.models.cnn3d:CNN3D
citation: >-
  X. Yang et al., "Synergistic 2D/3D Convolutional Neural Network for Hyperspectral Image
  Classification", Remote Sensing 12(12):2033, 2020.

patch: 15
epochs: 100
batch: 100
lr: 0.0001
lr_decay: 0.7
lr_decay_every: 10
scaling: minmax
padding: zeros

model:
  widths: [4, 8, 16] # one for each stage

limits:
  model.widths: {min: 1}

rough: {ms_per_sample: 3.5, memory_mb: 600, weights_mb: 6}
