patch: 7
model.widths: [32, 16, 16]
