# Headwall Nano-Hyperspec, 2016, 0.109 m, 400 to 1000 nm.
title: WHU-Hi-HanChuan
classes:
  1: Strawberry
  2: Cowpea
  3: Soybean
  4: Sorghum
  5: Water spinach
  6: Watermelon
  7: Greens
  8: Trees
  9: Grass
  10: Red roof
  11: Gray roof
  12: Plastic
  13: Bare soil
  14: Road
  15: Bright object
  16: Water
display_bands: [113, 68, 32]

public:
  page: https://rsidea.whu.edu.cn/e-resource_WHUHi_sharing.htm
  terms: The provider allows academic use only. Do not redistribute it.
  credit: >-
    RSIDEA group, Wuhan University. Zhong et al. (2020), Remote Sensing of Environment 250, 112012,
    doi:10.1016/j.rse.2020.112012.
  shape: [1217, 303, 274]
  counts: {
    1: 44735, 2: 22753, 3: 10287, 4: 5353, 5: 1200, 6: 4533, 7: 5903, 8: 17978, 9: 9469, 10: 10516,
    11: 16911, 12: 3679, 13: 9116, 14: 18560, 15: 1136, 16: 75401,
  }
  sources:
    - gives: [cube]
      files:
        - name: WHU_Hi_HanChuan.mat
          sha256: 0325fec99c6a010c30caaf2a8ed5355f7032fcfdd9daf7581226dfa92f233798
    - gives: [labels]
      files:
        - name: WHU_Hi_HanChuan_gt.mat
          sha256: 48d28286269799a6247333907beeb03eb0c1f394bf240e5f64feb4954cd8d4dc
    # The ENVI edition has no published checksum.
    - gives: [cube]
      files:
        - name: WHU-Hi-HanChuan.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HanChuan/WHU-Hi-HanChuan.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HanChuan/WHU-Hi-HanChuan.hdr
        - name: WHU-Hi-HanChuan.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HanChuan/WHU-Hi-HanChuan.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HanChuan/WHU-Hi-HanChuan.bsq
    - gives: [labels]
      files:
        - name: WHU-Hi-HanChuan_gt.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HanChuan/WHU-Hi-HanChuan_gt.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HanChuan/WHU-Hi-HanChuan_gt.hdr
        - name: WHU-Hi-HanChuan_gt.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-HanChuan/WHU-Hi-HanChuan_gt.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-HanChuan/WHU-Hi-HanChuan_gt.bsq
