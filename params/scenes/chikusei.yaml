# Airborne, 2014. Training needs 6 GiB of memory for the cube and its scaled copy.
title: Chikusei
classes:
  1: Water
  2: Bare soil (school)
  3: Bare soil (park)
  4: Bare soil (farmland)
  5: Natural plants
  6: Weeds in farmland
  7: Forest
  8: Grass
  9: Rice field (grown)
  10: Rice field (first stage)
  11: Row crops
  12: Plastic house
  13: Manmade (non-dark)
  14: Manmade (dark)
  15: Manmade (blue)
  16: Manmade (red)
  17: Manmade grass
  18: Asphalt
  19: Paved ground
display_bands: [57, 37, 22]

public:
  page: https://naotoyokoya.com/Download.html
  terms: CC BY 3.0.
  credit: >-
    Space Application Laboratory, University of Tokyo. Yokoya and Iwasaki (2016), report
    SAL-2016-05-27.
  shape: [2517, 2335, 128]
  counts: {
    1: 2845, 2: 2859, 3: 286, 4: 4852, 5: 4297, 6: 1108, 7: 20516, 8: 6515, 9: 13369, 10: 1268,
    11: 5961, 12: 2193, 13: 1220, 14: 7664, 15: 431, 16: 222, 17: 1040, 18: 801, 19: 145,
  }
  sources:
    - gives: [cube, labels]
      files:
        - name: Hyperspec_Chikusei_ENVI.zip
          sha256: 192825c63e764a16e9324470e005992f343c24317178e8a5546147aadde838dc
          urls:
            - https://www.sal.t.u-tokyo.ac.jp/hyperdata/Hyperspec_Chikusei_ENVI.zip
