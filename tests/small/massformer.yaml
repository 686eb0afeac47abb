patch: 7
model.width: 16
model.mlp_width: 16
