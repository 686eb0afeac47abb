patch: 9
model.width: 24
model.groups: 3
model.early_depth: 1
model.late_depth: 1
model.late_width: 32
