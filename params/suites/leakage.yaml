title: Random against buffered splits
seeds: 10

scenes:
  indian_pines: {split.fraction: 0.1}

# Each method keeps its authors' hyper-parameters, with the largest patch that a gap of 9 allows.
protocol: {patch: 9}
methods:
  cnn1d: {patch: 1}
  cnn2d:
  cnn3d:
  hybridsn:
  ssrn:
  dbda:
  a2s2k_resnet:
  freenet:
  ss_convnext:
  mtgan: {patch: 8}
  vit:
  deepvit:
  spectralformer:
  hit:
  ssftt:
  morphformer:
  massformer:
  gaht:
  dctn:
  sstn:
  gsc_vit: {patch: 8}
  mambahsi:
  3dss_mamba:
  s2mamba:
  lmamba:
  mhc_hsi:
  svm:
  random_forest:
  location:

outputs:
  - {name: leakage, kind: leakage}
  - {name: split_counts, kind: split_counts, methods: [location]}
  - {name: splits, kind: splits, methods: [location]}
  - {name: distance, kind: distance}
