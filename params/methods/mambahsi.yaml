title: MambaHSI
family: Mamba
source: hsibench.models.mambahsi:MambaHSI
input: scene
citation: >-
  Y. Li, Y. Luo, L. Zhang, Z. Wang and B. Du, "MambaHSI: Spatial-Spectral Mamba for Hyperspectral
  Image Classification", IEEE TGRS, 2024. doi:10.1109/TGRS.2024.3430985

epochs: 200
lr: 0.0003
scaling: percentile
select: best
tile: 640 # a full tile trains within 16 GiB in fp32

model:
  width: 128

limits:
  model.width: {min: 8, multiple_of: 4}

rough: {ms_per_sample: 0.014, memory_mb: 600, weights_mb: 2}
