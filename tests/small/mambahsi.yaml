model.width: 16
