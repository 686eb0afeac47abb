patch: 5
model.width: 16
model.blocks: 1
