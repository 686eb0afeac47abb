patch: 7
model.width: 8
model.merge_width: 16
