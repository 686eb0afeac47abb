# Headwall Nano-Hyperspec, 2017, 0.043 m, 400 to 1000 nm.
title: WHU-Hi-HongHu
classes:
  1: Red roof
  2: Road
  3: Bare soil
  4: Cotton
  5: Cotton firewood
  6: Rape
  7: Chinese cabbage
  8: Pakchoi
  9: Cabbage
  10: Tuber mustard
  11: Brassica parachinensis
  12: Brassica chinensis
  13: Small Brassica chinensis
  14: Lactuca sativa
  15: Celtuce
  16: Film covered lettuce
  17: Romaine lettuce
  18: Carrot
  19: White radish
  20: Garlic sprout
  21: Broad bean
  22: Tree
display_bands: [113, 68, 32]

public:
  page: https://rsidea.whu.edu.cn/e-resource_WHUHi_sharing.htm
  terms: The provider allows academic use only. Do not redistribute it.
  credit: >-
    RSIDEA group, Wuhan University. Zhong et al. (2020), Remote Sensing of Environment 250, 112012,
    doi:10.1016/j.rse.2020.112012.
  shape: [940, 475, 270]
  counts: {
    1: 14041, 2: 3512, 3: 21821, 4: 163285, 5: 6218, 6: 44557, 7: 24103, 8: 4054, 9: 10819,
    10: 12394, 11: 11015, 12: 8954, 13: 22507, 14: 7356, 15: 1002, 16: 7262, 17: 3010, 18: 3217,
    19: 8712, 20: 3486, 21: 1328, 22: 4040,
  }
  array_sha256:
    labels: c76bb7f2a5c1b586160900c7155c600349dc22e09e9353575bb47ae3bfd852cc
  sources:
    - gives: [cube]
      files:
        - name: WHU_Hi_HongHu.mat
          sha256: 394eebb36e70931711b02d127f73c641ad67a83a5bbfc5294b695b2f7336dfce
    - gives: [labels]
      files:
        - name: WHU_Hi_HongHu_gt.mat
          sha256: afb4b455e078e308b64a51e4e1a9552ddffd2f8519eaa311ded94d74a96c2a41
    # The ENVI edition has no published checksum.
    - gives: [cube]
      files:
        - name: WHU-Hi-HongHu.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HongHu/WHU-Hi-HongHu.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HongHu/WHU-Hi-HongHu.hdr
        - name: WHU-Hi-HongHu.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HongHu/WHU-Hi-HongHu.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HongHu/WHU-Hi-HongHu.bsq
    - gives: [labels]
      files:
        - name: WHU-Hi-HongHu_gt.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HongHu/WHU-Hi-HongHu_gt.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HongHu/WHU-Hi-HongHu_gt.hdr
        - name: WHU-Hi-HongHu_gt.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HongHu/WHU-Hi-HongHu_gt.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HongHu/WHU-Hi-HongHu_gt.bsq
