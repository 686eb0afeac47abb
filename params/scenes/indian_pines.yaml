# AVIRIS, 1992, 20 m. Bands 104-108, 150-163 and 220 of the 220 are already removed.
title: Indian Pines
classes:
  1: Alfalfa
  2: Corn-notill
  3: Corn-mintill
  4: Corn
  5: Grass-pasture
  6: Grass-trees
  7: Grass-pasture-mowed
  8: Hay-windrowed
  9: Oats
  10: Soybean-notill
  11: Soybean-mintill
  12: Soybean-clean
  13: Wheat
  14: Woods
  15: Buildings-Grass-Trees-Drives
  16: Stone-Steel-Towers
display_bands: [44, 22, 12]
# From the calibration file 92AV3C.spc. They step back where two spectrometers overlap.
wavelengths: [
  400.02, 409.82, 419.62, 429.43, 439.25, 449.07, 458.9, 468.73, 478.57, 488.41, 498.26, 508.12,
  517.98, 527.85, 537.72, 547.6, 557.49, 567.38, 577.28, 587.18, 597.09, 607.01, 616.93, 626.85,
  636.78, 646.72, 656.67, 666.61, 676.57, 686.53, 696.5, 686.91, 696.55, 706.19, 715.83, 725.47,
  735.11, 744.74, 754.38, 764.01, 773.64, 783.27, 792.91, 802.53, 812.16, 821.79, 831.41, 841.04,
  850.66, 860.28, 869.91, 879.53, 889.14, 898.76, 908.38, 917.99, 927.61, 937.22, 946.83, 956.45,
  966.06, 975.66, 985.27, 994.88, 1004.48, 1014.09, 1023.69, 1033.29, 1042.89, 1052.49, 1062.09,
  1071.69, 1081.29, 1090.88, 1100.48, 1110.07, 1119.66, 1129.25, 1138.84, 1148.43, 1158.02, 1167.61,
  1177.19, 1186.77, 1196.36, 1205.94, 1215.52, 1225.1, 1234.68, 1244.26, 1253.83, 1263.41, 1272.98,
  1282.55, 1273.0, 1282.96, 1292.93, 1302.89, 1312.85, 1322.81, 1332.77, 1342.73, 1352.68, 1412.39,
  1422.34, 1432.28, 1442.23, 1452.17, 1462.11, 1472.05, 1481.99, 1491.92, 1501.86, 1511.79, 1521.73,
  1531.66, 1541.59, 1551.52, 1561.44, 1571.37, 1581.3, 1591.22, 1601.14, 1611.06, 1620.98, 1630.9,
  1640.81, 1650.73, 1660.64, 1670.56, 1680.47, 1690.38, 1700.28, 1710.19, 1720.1, 1730.0, 1739.9,
  1749.81, 1759.71, 1769.6, 1779.5, 1789.4, 1799.29, 1809.19, 1943.27, 1953.26, 1963.25, 1973.24,
  1983.23, 1993.22, 2003.2, 2013.18, 2023.16, 2033.13, 2043.1, 2053.07, 2063.04, 2073.0, 2082.97,
  2092.92, 2102.88, 2112.83, 2122.78, 2132.73, 2142.68, 2152.62, 2162.56, 2172.5, 2182.43, 2192.37,
  2202.3, 2212.22, 2222.15, 2232.07, 2241.99, 2251.9, 2261.82, 2271.73, 2281.64, 2291.54, 2301.45,
  2311.35, 2321.25, 2331.14, 2341.03, 2350.92, 2360.81, 2370.7, 2380.58, 2390.46, 2400.33, 2410.21,
  2420.08, 2429.95, 2439.81, 2449.68, 2459.54, 2469.4, 2479.25, 2489.11,
]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: CC BY 3.0 or CC0, as sources differ. Giving the credit satisfies both.
  credit: >-
    Baumgardner, Biehl and Landgrebe (2015), Purdue University Research Repository,
    doi:10.4231/R7RX991C.
  shape: [145, 145, 200]
  counts: {
    1: 46, 2: 1428, 3: 830, 4: 237, 5: 483, 6: 730, 7: 28, 8: 478, 9: 20, 10: 972, 11: 2455,
    12: 593, 13: 205, 14: 1265, 15: 386, 16: 93,
  }
  array_sha256:
    cube: eefaf0b725049c1a1b24f2d9cff12f26ed8048155c638c00f2cd90d7ecb7bae5
    labels: 19e759a456ed22cfdedc5a4ab4e669e29f57c4ca98b6fb95e6f4795f3eb09353
  sources:
    - gives: [cube, labels]
      package: tensorly
      folder: datasets/data
      files: [{name: Indian_pines_corrected.npy}, {name: Indian_pines_gt.npy}]
    - gives: [cube]
      files:
        - name: Indian_pines_corrected.mat
          sha256: ec2f8808710919d566f70f0d4aa885aae1ddfd42b734aba71c5e12ca65450939
          urls:
            - https://www.ehu.eus/ccwintco/uploads/6/67/Indian_pines_corrected.mat
            - https://raw.githubusercontent.com/zilongzhong/SSTN/1b377d9c1157d37c17c03ca17aaa3b655378d547/datasets/IN/Indian_pines_corrected.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/Indian_pines_corrected.mat
            - https://huggingface.co/datasets/danaroth/indian_pines/resolve/main/Indian_pines_corrected.mat
    - gives: [labels]
      files:
        - name: Indian_pines_gt.mat
          sha256: 65c4687a8ab04f6da4789799bc3bc4f6e88bccac3ed6a2e6ae367e5e6b9e429c
          urls:
            - https://www.ehu.eus/ccwintco/uploads/c/c4/Indian_pines_gt.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/Indian_pines_gt.mat
            - https://huggingface.co/datasets/danaroth/indian_pines/resolve/main/Indian_pines_gt.mat
