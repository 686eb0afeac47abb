title: Random forest
family: Controls
source: hsibench.models.random_forest:RandomForest
input: control
citation: >-
  L. Breiman, "Random Forests", Machine Learning 45(1):5-32, 2001. doi:10.1023/A:1010933404324

scaling: standard
model:
  trees: 200
limits:
  model.trees: {min: 1, max: 10000}

rough: {ms_per_sample: 2, memory_mb: 100, weights_mb: 1}
