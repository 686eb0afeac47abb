title: DBDA
family: CNN
source: hsibench.models.dbda:DBDA
citation: >-
  R. Li, S. Zheng, C. Duan, Y. Yang and X. Wang, "Classification of Hyperspectral Image Based on
  Double-Branch Dual-Attention Mechanism Network", Remote Sensing 12(3):582, 2020.
  doi:10.3390/rs12030582

patch: 9
epochs: 200
batch: 16
lr: 0.0005
scaling: standard
padding: zeros
select: best
early_stopping_epochs: 20

model:
  stem_width: 24
  growth: 12 # channels that each dense layer adds
  dropout: 0.5

limits:
  bands: {min: 8}
  model.stem_width: {min: 8}
  model.growth: {min: 1}
  model.dropout: {min: 0, max: 1}

rough: {ms_per_sample: 25, memory_mb: 600, weights_mb: 1.6}
