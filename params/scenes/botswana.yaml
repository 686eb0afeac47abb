# Hyperion, 30 m, 400 to 2500 nm.
title: Botswana
classes:
  1: Water
  2: Hippo grass
  3: Floodplain grasses 1
  4: Floodplain grasses 2
  5: Reeds
  6: Riparian
  7: Firescar
  8: Island interior
  9: Acacia woodlands
  10: Acacia shrublands
  11: Acacia grasslands
  12: Short mopane
  13: Mixed mopane
  14: Exposed soils
display_bands: [76, 34, 16]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: >-
    NASA; prepared by the Center for Space Research, University of Texas. Collected by M. Graña, M.
    A. Veganzones and B. Ayerdi (UPV/EHU).
  shape: [1476, 256, 145]
  counts: {
    1: 270, 2: 101, 3: 251, 4: 215, 5: 269, 6: 269, 7: 259, 8: 203, 9: 314, 10: 248, 11: 305,
    12: 181, 13: 268, 14: 95,
  }
  array_sha256:
    labels: 63c33a6877a991580c2ac45feb9d8470137864fd74ee8750ecaed55e74ea74c1
  sources:
    - gives: [cube]
      files:
        - name: Botswana.mat
          sha256: f1603903c844cdc2980550b0180688e8e1a72d4292595d1120e1dec2a80a91c7
          urls:
            - https://www.ehu.eus/ccwintco/uploads/7/72/Botswana.mat
            - https://huggingface.co/datasets/danaroth/botswana/resolve/main/Botswana.mat
    - gives: [labels]
      files:
        - name: Botswana_gt.mat
          sha256: 668394905e10e629c16584bfd02b0f533b96d6ba18a63274a94ff3a77126a887
          urls:
            - https://www.ehu.eus/ccwintco/uploads/5/58/Botswana_gt.mat
            - https://raw.githubusercontent.com/mhaut/HSI-datasets/29efb503bd/Classification/Botswana_gt.mat
