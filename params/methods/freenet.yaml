title: FreeNet
family: CNN
source: hsibench.models.freenet:FreeNet
input: scene
citation: >-
  Z. Zheng, Y. Zhong, A. Ma and L. Zhang, "FPGA: Fast Patch-Free Global Learning Framework for Fully
  End-to-End Hyperspectral Image Classification", IEEE TGRS, 2020. doi:10.1109/TGRS.2020.2967821

epochs: 1000 # of one step each
batch_per_class: 20
optimizer: sgd
lr: 0.001
scheduler: polynomial
momentum: 0.9
weight_decay: 0.001
max_grad_norm: 35
scaling: standard
tile: 1024

model:
  widths: [96, 128, 192, 256]
  decoder_width: 128

# Untiled, as the authors train: these scenes have fewer pixels than a full tile.
scenes:
  botswana: {tile: 1476}
  hanchuan: {tile: 1217}
  houston2013: {tile: 1905}

limits:
  model.widths: {min: 16, multiple_of: 16}
  model.decoder_width: {min: 1}

rough: {ms_per_sample: 0.04, memory_mb: 300, weights_mb: 11}
