patch: 8
model.width: 16
