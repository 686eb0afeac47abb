# ROSIS, 1.3 m, 430 to 860 nm.
title: Pavia University
classes:
  1: Asphalt
  2: Meadows
  3: Gravel
  4: Trees
  5: Painted metal sheets
  6: Bare Soil
  7: Bitumen
  8: Self-Blocking Bricks
  9: Shadows
display_bands: [56, 42, 13]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: >-
    Paolo Gamba, University of Pavia. Collected by M. Graña, M. A. Veganzones and B. Ayerdi
    (UPV/EHU).
  shape: [610, 340, 103]
  counts: {1: 6631, 2: 18649, 3: 2099, 4: 3064, 5: 1345, 6: 5029, 7: 1330, 8: 3682, 9: 947}
  late_hashes: [cube]
  array_sha256:
    cube: 87dcf4240c7670ab54c3b9e610efb66f16812b9224abe232864d44e3fab8ced9
    labels: 0b0867d200d7108511c2e00bfc01931b351716f614ad1d9d6d1822b5a0d6f9d1
  sources:
    - gives: [cube]
      files:
        - name: PaviaU.mat
          sha256: 28447fa87f7a5797845e9a189c0da85e23b1d06a4ba7361e5ff44efbf834d2fb
          urls:
            - https://www.ehu.eus/ccwintco/uploads/e/ee/PaviaU.mat
            - https://raw.githubusercontent.com/zilongzhong/SSTN/1b377d9c1157d37c17c03ca17aaa3b655378d547/datasets/UP/PaviaU.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/PaviaU.mat
            - https://huggingface.co/datasets/danaroth/pavia/resolve/main/PaviaU.mat
    - gives: [labels]
      files:
        - name: PaviaU_gt.mat
          sha256: 23f6a426928f9b32984adffe659e29f554f9fb6c93b5a107528d308d5087a829
          urls:
            - https://www.ehu.eus/ccwintco/uploads/5/50/PaviaU_gt.mat
            - https://raw.githubusercontent.com/zilongzhong/SSTN/1b377d9c1157d37c17c03ca17aaa3b655378d547/datasets/UP/PaviaU_gt.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/PaviaU_gt.mat
            - https://huggingface.co/datasets/danaroth/pavia/resolve/main/PaviaU_gt.mat
