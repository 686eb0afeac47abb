model.filters: 8
model.hidden_width: 16
