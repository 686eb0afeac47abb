patch: 5
model.widths: [16, 16, 32, 32]
model.depths: [1, 1, 1, 1]
model.drop_path: 0.5
