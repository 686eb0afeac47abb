title: SS-ConvNeXt
family: CNN
source: hsibench.models.ss_convnext:SSConvNeXt
citation: >-
  Y. Zhu, K. Yuan, W. Zhong, L. Xu, "Spatial-Spectral ConvNeXt for Hyperspectral Image
  Classification", IEEE JSTARS, 2023, doi:10.1109/JSTARS.2023.3282975

patch: 9
epochs: 400
batch: 16
optimizer: adam
lr: 1.0e-4
lr_decay: 0.9
lr_decay_every: 40
scaling: minmax_band
padding: reflect
select: first_best

model:
  widths: [64, 128, 256, 512]
  depths: [3, 3, 9, 3]
  # The authors set 0.5, but their loop is in evaluation mode after each epoch's first batch.
  drop_path: 0.0

limits:
  model.widths: {min: 2}
  model.depths: {min: 1, as_long_as: model.widths}
  model.drop_path: {min: 0, max: 0.9}

scenes:
  pavia_university: {batch: 32}
  hanchuan: {patch: 13, batch: 64}
  honghu: {patch: 13, batch: 64}

rough: {ms_per_sample: 21, memory_mb: 400, weights_mb: 50}
