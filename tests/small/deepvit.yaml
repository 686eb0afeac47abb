patch: 6
model.width: 32
model.depth: 2
model.heads: 4
model.head_width: 8
model.mlp_width: 48
