patch: 5
model.early_depth: 1
model.late_depth: 1
model.late_width: 32
