patch: 5
model.stem_width: 8
model.growth: 4
