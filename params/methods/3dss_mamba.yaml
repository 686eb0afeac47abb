title: 3DSS-Mamba
family: Mamba
source: hsibench.models.dss_mamba:DssMamba
citation: >-
  Y. He, B. Tu, B. Liu, J. Li and A. Plaza, "3DSS-Mamba: 3D-Spectral-Spatial Mamba for Hyperspectral
  Image Classification", IEEE TGRS, 2024. doi:10.1109/TGRS.2024.3472091

patch: 11
epochs: 100
batch: 64
drop_last: true
lr: 0.001
scaling: none
pca: 30
padding: zeros

model:
  width: 32
  drop_path: 0.1

limits:
  patch: {min: 5}
  bands: {min: 4}
  model.width: {min: 2}
  model.drop_path: {min: 0, max: 0.9}

rough: {ms_per_sample: 6, memory_mb: 750, weights_mb: 0.1}
