patch: 3
model.width: 16
model.depth: 3
