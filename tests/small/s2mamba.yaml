patch: 5
model.width: 16
