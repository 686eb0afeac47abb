title: MTGAN
family: GAN
source: hsibench.models.mtgan:MTGAN
citation: >-
  R. Hang, F. Zhou, Q. Liu and P. Ghamisi, "Classification of Hyperspectral Images via Multitask
  Generative Adversarial Networks", IEEE TGRS 59(2):1424-1436, 2021. doi:10.1109/TGRS.2020.3003341

patch: 16
epochs: 100
batch: 256
lr: 0.001
scaling: minmax_band
padding: symmetric
select: first_best

model:
  width: 32 # of the first level, in the generator and the discriminator
  head_width: 256
  adversarial_weight: 0.01

limits:
  patch: {min: 8, multiple_of: 8}
  model.width: {min: 1}
  model.head_width: {min: 1}
  model.adversarial_weight: {min: 0}

rough: {ms_per_sample: 1.6, memory_mb: 500, weights_mb: 3}
