title: SVM
family: Controls
source: hsibench.models.svm:Svm
input: control
citation: An RBF support vector machine on single spectra (scikit-learn's SVC).

scaling: standard
model:
  c: 100.0
limits:
  model.c: {min: 0.000001}

rough: {ms_per_sample: 0.15, memory_mb: 100, weights_mb: 1}
