title: HybridSN
family: CNN
source: hsibench.models.hybridsn:HybridSN
citation: >-
  S. K. Roy, G. Krishna, S. R. Dubey and B. B. Chaudhuri, "HybridSN: Exploring 3-D-2-D CNN Feature
  Hierarchy for Hyperspectral Image Classification", IEEE GRSL 17(2), 2020.
  doi:10.1109/LGRS.2019.2918719

patch: 25
epochs: 100
batch: 256
lr: 0.001
scaling: minmax # for pca=0: one global scale changes no whitened component
pca: 30
padding: zeros

model:
  dropout: 0.4

scenes:
  pavia_university: {pca: 15}
  salinas: {pca: 15}

limits:
  patch: {min: 9}
  bands: {min: 13}
  model.dropout: {min: 0, max: 1}

rough: {ms_per_sample: 20, memory_mb: 1500, weights_mb: 20}
