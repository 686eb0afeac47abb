# AVIRIS, 1996, 18 m, 400 to 2500 nm.
title: Kennedy Space Center
classes:
  1: Scrub
  2: Willow swamp
  3: Cabbage palm hammock
  4: Cabbage palm/oak hammock
  5: Slash pine
  6: Oak/broadleaf hammock
  7: Hardwood swamp
  8: Graminoid marsh
  9: Spartina marsh
  10: Cattail marsh
  11: Salt marsh
  12: Mud flats
  13: Water
display_bands: [44, 22, 12]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: NASA AVIRIS. Collected by M. Graña, M. A. Veganzones and B. Ayerdi (UPV/EHU).
  shape: [512, 614, 176]
  counts: {
    1: 761, 2: 243, 3: 256, 4: 252, 5: 161, 6: 229, 7: 105, 8: 431, 9: 520, 10: 404, 11: 419,
    12: 503, 13: 927,
  }
  array_sha256:
    # Of the signed values: KSC.mat stores 108,787 negative ones as uint16.
    cube: 2e88636900be2ee343db3c86bc656003f3dd8579c28059044497b96a44d6b026
    labels: 68dd029d62ade1b8dc8a19aa5e02dd5f98ab9653e2eb919cd10ecbe92eabbd88
  sources:
    - gives: [cube]
      files:
        - name: KSC.mat
          sha256: b1ad011cfdb65c853e4f9f6108ca4774467d87f90a5c23b74ff3a2984a3b4786
          urls:
            - https://www.ehu.eus/ccwintco/uploads/2/26/KSC.mat
            - https://raw.githubusercontent.com/zilongzhong/SSTN/1b377d9c1157d37c17c03ca17aaa3b655378d547/datasets/KSC/KSC.mat
            - https://huggingface.co/datasets/danaroth/kennedy_space_center/resolve/main/KSC.mat
    - gives: [labels]
      files:
        - name: KSC_gt.mat
          sha256: a1d6ab9293691006bd4d9742d1a1e1c141b1aaa5fbc5fa128b33c1d09038510b
          urls:
            - https://www.ehu.eus/ccwintco/uploads/a/a6/KSC_gt.mat
            - https://raw.githubusercontent.com/zilongzhong/SSTN/1b377d9c1157d37c17c03ca17aaa3b655378d547/datasets/KSC/KSC_gt.mat
            - https://raw.githubusercontent.com/mhaut/HSI-datasets/29efb503bd/Classification/KSC_gt.mat
