title: 1D-CNN
family: CNN
source: hsibench.models.cnn1d:CNN1D
citation: >-
  W. Hu, Y. Huang, L. Wei, F. Zhang and H. Li, "Deep Convolutional Neural Networks for Hyperspectral
  Image Classification", Journal of Sensors, 258619, 2015. doi:10.1155/2015/258619

patch: 1
epochs: 100
batch: 100
lr: 0.001 # with Adam and standardized bands: the reference's SGD underfits
scaling: standard

model:
  filters: 20
  hidden_width: 100

limits:
  model.filters: {min: 1}
  model.hidden_width: {min: 1}

rough: {ms_per_sample: 0.03, memory_mb: 50, weights_mb: 0.3}
