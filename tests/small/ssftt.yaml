patch: 7
pca: 10
model.width: 32
