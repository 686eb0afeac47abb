model.widths: [16, 32, 32]
model.decoder_width: 16
