model.stem_width: 32
model.widths: [32, 16]
model.heads: 2
model.groups: 4
