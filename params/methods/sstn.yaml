title: SSTN
family: Transformer
source: hsibench.models.sstn:SSTN
citation: >-
  Z. Zhong, Y. Li, L. Ma, J. Li and W.-S. Zheng, "Spectral-Spatial Transformer Network for
  Hyperspectral Image Classification: A Factorized Architecture Search Framework", IEEE TGRS 60,
  2022. doi:10.1109/TGRS.2021.3115699

patch: 9
epochs: 200
batch: 50
lr: 0.002
scaling: max_centred
padding: zeros
select: first_best

model:
  width: 49
  second_width: 16
  masks: 16

scenes:
  ksc: {lr: 0.02}

limits:
  model.width: {min: 8}
  model.second_width: {min: 8}
  model.masks: {min: 1}

rough: {ms_per_sample: 0.2, memory_mb: 50, weights_mb: 0.1}
