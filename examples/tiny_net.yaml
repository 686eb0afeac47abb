source: tiny_net.py:TinyNet  # the one required key: a file beside this one, and its class
title: TinyNet
family: CNN

# Its hyper-parameters. A suite's protocol may override them.
patch: 7
epochs: 30
lr: 0.003

model:  # passed to the constructor
  width: 32
