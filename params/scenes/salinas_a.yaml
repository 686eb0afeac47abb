# A crop of Salinas, whose class ids it keeps.
title: Salinas-A
classes:
  1: Broccoli green weeds 1
  10: Corn senesced green weeds
  11: Lettuce romaine 4wk
  12: Lettuce romaine 5wk
  13: Lettuce romaine 6wk
  14: Lettuce romaine 7wk
display_bands: [44, 22, 12]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: >-
    NASA AVIRIS. Gualtieri, Chettri, Cromp and Johnson (1999). Collected by M. Graña, M. A.
    Veganzones and B. Ayerdi (UPV/EHU).
  shape: [83, 86, 204]
  counts: {1: 391, 10: 1343, 11: 616, 12: 1525, 13: 674, 14: 799}
  array_sha256:
    cube: c7689f94c3b1ee1db6bc154cf264af3f1fe44f7017e974f31489cdec42d91ee8
    labels: 08de9d081411c29fa3556ff1ff0b2f0a59138b9fcf744c2ae2dd9c6ab2973392
  sources:
    - gives: [cube]
      files:
        - name: SalinasA_corrected.mat
          sha256: d75684ed3ab71a1024cee0f9db9061f50a3523a92ff5edfbbb1eed976b9f1721
          urls:
            - https://www.ehu.eus/ccwintco/uploads/1/1a/SalinasA_corrected.mat
            - https://raw.githubusercontent.com/AngryCai/GraphConvSC/00d051f835/HSI_Datasets/SalinasA_corrected.mat
            - https://huggingface.co/datasets/danaroth/salinas/resolve/main/SalinasA_corrected.mat
    - gives: [labels]
      files:
        - name: SalinasA_gt.mat
          sha256: 17814c1d3296c0e29b27f320f2c4174d2a68adb87e376abe78f02923e2c2e454
          urls:
            - https://www.ehu.eus/ccwintco/uploads/a/aa/SalinasA_gt.mat
            - https://raw.githubusercontent.com/AngryCai/GraphConvSC/00d051f835/HSI_Datasets/SalinasA_gt.mat
            - https://huggingface.co/datasets/danaroth/salinas/resolve/main/SalinasA_gt.mat
