title: LMamba
family: Mamba
source: hsibench.models.lmamba:LMamba
citation: >-
  "LMamba: Local-Guided Mamba with Multi-Scale Filtering for Hyperspectral Image Classification"

patch: 15
epochs: 100
batch: 100
lr: 0.001
lr_decay: 0.7 # the paper calls its rate "initial" and gives no schedule
lr_decay_every: 10
scaling: standard
padding: reflect
augment: dihedral

model:
  widths: [160, 64, 64] # of the stages; each after the first halves the sides
  branches: [1, 3, 5, 7] # of MACB (Table 6)
  scan: guided # Table 7

limits:
  patch: {min: 5}
  model.widths: {min: 2}
  model.branches: {one_of: [1, 3, 5, 7]}
  model.scan: {one_of: [guided, raster, cross, bidirectional, joint]}

rough: {ms_per_sample: 2, memory_mb: 450, weights_mb: 1.5}
