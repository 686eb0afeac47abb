# Headwall Nano-Hyperspec, 2018, 0.463 m.
title: WHU-Hi-LongKou
classes:
  1: Corn
  2: Cotton
  3: Sesame
  4: Broad-leaf soybean
  5: Narrow-leaf soybean
  6: Rice
  7: Water
  8: Roads and houses
  9: Mixed weed
display_bands: [113, 68, 32]
# As listed by Jingtao-Li-CVer/HyperFree; not checked against the provider's header.
wavelengths: [
  401.81, 404.031, 406.252, 408.473, 410.694, 412.915, 415.136, 417.357, 419.578, 421.8, 424.021,
  426.242, 428.463, 430.684, 432.905, 435.126, 437.347, 439.568, 441.789, 444.01, 446.231, 448.452,
  450.674, 452.895, 455.116, 457.337, 459.558, 461.779, 464.0, 466.221, 468.442, 470.663, 472.884,
  475.105, 477.327, 479.548, 481.769, 483.99, 486.211, 488.432, 490.653, 492.874, 495.095, 497.316,
  499.537, 501.758, 503.979, 506.201, 508.422, 510.643, 512.864, 515.085, 517.306, 519.527, 521.748,
  523.969, 526.19, 528.411, 530.632, 532.854, 535.075, 537.296, 539.517, 541.738, 543.959, 546.18,
  548.401, 550.622, 552.843, 555.064, 557.285, 559.506, 561.728, 563.949, 566.17, 568.391, 570.612,
  572.833, 575.054, 577.275, 579.496, 581.717, 583.938, 586.159, 588.381, 590.602, 592.823, 595.044,
  597.265, 599.486, 601.707, 603.928, 606.149, 608.37, 610.591, 612.812, 615.033, 617.255, 619.476,
  621.697, 623.918, 626.139, 628.36, 630.581, 632.802, 635.023, 637.244, 639.465, 641.686, 643.908,
  646.129, 648.35, 650.571, 652.792, 655.013, 657.234, 659.455, 661.676, 663.897, 666.118, 668.339,
  670.56, 672.782, 675.003, 677.224, 679.445, 681.666, 683.887, 686.108, 688.329, 690.55, 692.771,
  694.992, 697.213, 699.435, 701.656, 703.877, 706.098, 708.319, 710.54, 712.761, 714.982, 717.203,
  719.424, 721.645, 723.866, 726.087, 728.309, 730.53, 732.751, 734.972, 737.193, 739.414, 741.635,
  743.856, 746.077, 748.298, 750.519, 752.74, 754.962, 757.183, 759.404, 761.625, 763.846, 766.067,
  768.288, 770.509, 772.73, 774.951, 777.172, 779.393, 781.614, 783.836, 786.057, 788.278, 790.499,
  792.72, 794.941, 797.162, 799.383, 801.604, 803.825, 806.046, 808.267, 810.489, 812.71, 814.931,
  817.152, 819.373, 821.594, 823.815, 826.036, 828.257, 830.478, 832.699, 834.92, 837.141, 839.363,
  841.584, 843.805, 846.026, 848.247, 850.468, 852.689, 854.91, 857.131, 859.352, 861.573, 863.794,
  866.016, 868.237, 870.458, 872.679, 874.9, 877.121, 879.342, 881.563, 883.784, 886.005, 888.226,
  890.447, 892.668, 894.89, 897.111, 899.332, 901.553, 903.774, 905.995, 908.216, 910.437, 912.658,
  914.879, 917.1, 919.321, 921.543, 923.764, 925.985, 928.206, 930.427, 932.648, 934.869, 937.09,
  939.311, 941.532, 943.753, 945.974, 948.195, 950.417, 952.638, 954.859, 957.08, 959.301, 961.522,
  963.743, 965.964, 968.185, 970.406, 972.627, 974.848, 977.07, 979.291, 981.512, 983.733, 985.954,
  988.175, 990.396, 992.617, 994.838, 997.059, 999.28,
]

public:
  page: https://rsidea.whu.edu.cn/e-resource_WHUHi_sharing.htm
  terms: The provider allows academic use only. Do not redistribute it.
  credit: >-
    RSIDEA group, Wuhan University. Zhong et al. (2020), Remote Sensing of Environment 250, 112012,
    doi:10.1016/j.rse.2020.112012.
  shape: [550, 400, 270]
  counts: {1: 34511, 2: 8374, 3: 3031, 4: 63212, 5: 4151, 6: 11854, 7: 67056, 8: 7124, 9: 5229}
  array_sha256:
    labels: 73549d4b91e0b95799161e9c6aa870df952e070e631b0bb02fec2662cc977b26
  sources:
    - gives: [cube]
      files:
        - name: WHU_Hi_LongKou.mat
          sha256: 4ef90f2222128245b8fc5c9c6003dfc37f43569991190eb32fcc8a3753430634
    - gives: [labels]
      files:
        - name: WHU_Hi_LongKou_gt.mat
          sha256: b5a3634dc31a907ea6e60192ad7cd2b7946453ec57526ea7724941d8c1078178
          urls:
            - https://raw.githubusercontent.com/zhwt-xidian/Tensor-Transformer-for-HSIC/fa127e04b2/Dataset/WHU_Hi_LongKou_gt.mat
    # The ENVI edition has no published checksum.
    - gives: [cube]
      files:
        - name: WHU-Hi-LongKou.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-LongKou/WHU-Hi-LongKou.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-LongKou/WHU-Hi-LongKou.hdr
        - name: WHU-Hi-LongKou.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-LongKou/WHU-Hi-LongKou.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-LongKou/WHU-Hi-LongKou.bsq
    - gives: [labels]
      files:
        - name: WHU-Hi-LongKou_gt.hdr
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-LongKou/WHU-Hi-LongKou_gt.hdr
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-LongKou/WHU-Hi-LongKou_gt.hdr
        - name: WHU-Hi-LongKou_gt.bsq
          urls:
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/480e209/WHU-Hi-LongKou/WHU-Hi-LongKou_gt.bsq
            - https://huggingface.co/datasets/danaroth/whu_hi/resolve/main/WHU-Hi-LongKou/WHU-Hi-LongKou_gt.bsq
