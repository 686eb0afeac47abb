source: auxiliary_net.py:AuxiliaryNet
title: AuxiliaryNet
family: CNN

patch: 7
epochs: 30
lr: 0.003

model:
  width: 32
  auxiliary_weight: 0.1  # an ablation can set model.auxiliary_weight to 0
