title: mHC-HSI
family: Mamba
source: hsibench.models.mhc_hsi:MhcHsi
input: scene
citation: >-
  Y. Zhu, Z. Dewis, Q. Ledingham, S. Taleghanidoozdoozan, M. Heffring, Z. Xu, M. Alkayid,
  M. Greenwood and L. L. Xu, "mHC-HSI: Clustering-Guided Hyper-Connection Mamba for Hyperspectral
  Image Classification", arXiv:2603.03418, 2026

epochs: 200
lr: 0.0003
scaling: percentile
select: best
validate_every: 10
tile: 160 # Indian Pines is one tile, and a full tile trains within 16 GiB in fp32

model:
  width: 320
  depth: 6
  skips: true # those of the paper's Eqs. 3 and 5, which its code leaves out
  band_centres: measured # even: 400 to 2500 nm in equal steps, as in its code
  copies: 0 # 0: spectral streams; 2 or 4: copied streams (Table II)
  dropout: 0.1

needs_wavelengths: {model.band_centres: even, model.copies: 4}  # either does without them

limits:
  model.width: {min: 20, multiple_of: 20}
  model.depth: {min: 1}
  model.band_centres: {one_of: [measured, even]}
  model.copies: {one_of: [0, 2, 4]}
  model.dropout: {min: 0, max: 0.9}

rough:
  ms_per_sample: 1.5
  memory_mb: 10000
  weights_mb: 410
  grows_with: {model.width: 1, model.depth: 0.6}
