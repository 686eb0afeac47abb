title: HiT
family: Transformer
source: hsibench.models.hit:HiT
citation: >-
  X. Yang, W. Cao, Y. Lu, Y. Zhou, "Hyperspectral Image Transformer Classification Networks",
  IEEE TGRS 60, 2022, doi:10.1109/TGRS.2022.3171551

patch: 15
epochs: 100
batch: 64
optimizer: adam
lr: 1.0e-4
lr_decay: 0.7
lr_decay_every: 10
scaling: minmax
padding: zeros

model:
  early_depth: 7
  late_depth: 17
  late_width: 512
  drop_path: 0.1

limits:
  patch: {min: 3}
  bands: {min: 3}
  model.early_depth: {min: 1}
  model.late_depth: {min: 1}
  model.late_width: {min: 4, multiple_of: 4}
  model.drop_path: {min: 0, max: 0.9}

rough: {ms_per_sample: 38, memory_mb: 1700, weights_mb: 200}
