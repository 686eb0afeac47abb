title: SSRN
family: CNN
source: hsibench.models.ssrn:SSRN
citation: >-
  Z. Zhong, J. Li, Z. Luo and M. Chapman, "Spectral-Spatial Residual Network for Hyperspectral Image
  Classification: A 3-D Deep Learning Framework", IEEE TGRS 56(2):847-858, 2018.

patch: 9
epochs: 200
batch: 50
lr: 0.002
scaling: max_centred
padding: zeros
select: first_best

model:
  width: 28
  blocks: 2 # spectral blocks, and as many spatial ones

limits:
  patch: {min: 3}
  bands: {min: 7}
  model.width: {min: 1}
  model.blocks: {min: 0}

rough: {ms_per_sample: 6, memory_mb: 400, weights_mb: 3}
