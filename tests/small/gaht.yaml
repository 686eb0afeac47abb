patch: 5
model.widths: [64, 32, 32]
