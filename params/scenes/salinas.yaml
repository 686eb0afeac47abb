# AVIRIS, 3.7 m, 400 to 2500 nm. Twenty water-absorption bands are already removed.
title: Salinas
classes:
  1: Broccoli green weeds 1
  2: Broccoli green weeds 2
  3: Fallow
  4: Fallow rough plow
  5: Fallow smooth
  6: Stubble
  7: Celery
  8: Grapes untrained
  9: Soil vineyard develop
  10: Corn senesced green weeds
  11: Lettuce romaine 4wk
  12: Lettuce romaine 5wk
  13: Lettuce romaine 6wk
  14: Lettuce romaine 7wk
  15: Vineyard untrained
  16: Vineyard vertical trellis
display_bands: [44, 22, 12]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: >-
    NASA AVIRIS. Gualtieri, Chettri, Cromp and Johnson (1999). Collected by M. Graña, M. A.
    Veganzones and B. Ayerdi (UPV/EHU).
  shape: [512, 217, 204]
  counts: {
    1: 2009, 2: 3726, 3: 1976, 4: 1394, 5: 2678, 6: 3959, 7: 3579, 8: 11271, 9: 6203, 10: 3278,
    11: 1068, 12: 1927, 13: 916, 14: 1070, 15: 7268, 16: 1807,
  }
  array_sha256:
    labels: c11ec9e64ac06094b67401a7bde43854cea55f1b18725452c9efe9edb1754aa1
  sources:
    - gives: [cube]
      files:
        - name: Salinas_corrected.mat
          sha256: 5ec1c0d22f56d18ecd336f8e35735863c0f160682e04e0c18ef3f89a3334d87d
          urls:
            - https://www.ehu.eus/ccwintco/uploads/a/a3/Salinas_corrected.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/Salinas_corrected.mat
            - https://huggingface.co/datasets/danaroth/salinas/resolve/main/Salinas_corrected.mat
    - gives: [labels]
      files:
        - name: Salinas_gt.mat
          sha256: ecfab4d31ef5553f097943235d8ea502038eb4a2067b2ad10b33e37c949955e2
          urls:
            - https://www.ehu.eus/ccwintco/uploads/f/fa/Salinas_gt.mat
            - https://raw.githubusercontent.com/gokriznastic/HybridSN/8e9fd37cdcbff5f9717433cddb83f5215f9ec54e/data/Salinas_gt.mat
            - https://huggingface.co/datasets/danaroth/salinas/resolve/main/Salinas_gt.mat
