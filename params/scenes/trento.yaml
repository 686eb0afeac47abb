# A rural area south of Trento. The files are a community copy.
title: Trento
classes:
  1: Apple trees
  2: Buildings
  3: Ground
  4: Woods
  5: Vineyard
  6: Roads
display_bands: [26, 17, 8]

public:
  page: https://github.com/tyust-dayu/Trento
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: University of Trento. Ghamisi, Höfle and Zhu (2017), doi:10.1109/JSTARS.2016.2634863.
  shape: [166, 600, 63]
  counts: {1: 4034, 2: 2903, 3: 479, 4: 9123, 5: 10501, 6: 3174}
  array_sha256:
    cube: 791c9620f125ac9ab83cafd229b5bd9007f7474acfa32ed66c80dd10326f464b
    labels: ec69918b750283a3bfcb1458977d2b3e8c87d29c7ea28eda47d99caaa5d79ab6
  sources:
    - gives: [cube]
      files:
        - name: Italy_hsi.mat
          sha256: 7b965fd405314b5c91451042e547a1923be6f5a38c6da83969032cff79729280
          urls:
            - https://raw.githubusercontent.com/tyust-dayu/Trento/b4afc449ce5d6936ddc04fe267d86f9f35536afd/Italy_hsi.mat
    - gives: [labels]
      files:
        - name: allgrd.mat
          sha256: 7e3fb2a2ea22c2661dfc768db3cb93c9643b324e7e64fadedfa57f5edbf1818f
          urls:
            - https://raw.githubusercontent.com/tyust-dayu/Trento/b4afc449ce5d6936ddc04fe267d86f9f35536afd/allgrd.mat
