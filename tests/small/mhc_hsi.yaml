model.width: 20
model.depth: 2
