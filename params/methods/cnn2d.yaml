title: 2D-CNN
family: CNN
source: hsibench.models.cnn2d:CNN2D
citation: >-
  X. Yang, Y. Ye, X. Li, R. Y. K. Lau, X. Zhang and X. Huang, "Hyperspectral Image Classification
  With Deep Learning Models", IEEE TGRS 56(9):5408-5423, 2018. doi:10.1109/TGRS.2018.2815613

patch: 15
epochs: 100
batch: 100
lr: 0.0001
lr_decay: 0.7
lr_decay_every: 10
scaling: minmax
padding: zeros

model:
  width: 64 # of the first stage
  pool: average

limits:
  patch: {min: 8}
  model.width: {min: 1}
  model.pool: {one_of: [average, max]}

rough: {ms_per_sample: 0.6, memory_mb: 100, weights_mb: 2}
