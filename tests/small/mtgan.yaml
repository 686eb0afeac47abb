patch: 8
model.width: 16
model.head_width: 32
