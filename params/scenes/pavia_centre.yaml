# ROSIS, 1.3 m, 430 to 860 nm.
title: Pavia Centre
# Matched to the ids by their pixel counts. The provider's page lists them in another order.
classes:
  1: Water
  2: Trees
  3: Meadows
  4: Self-Blocking Bricks
  5: Bare Soil
  6: Asphalt
  7: Bitumen
  8: Tiles
  9: Shadows
display_bands: [56, 42, 13]

public:
  page: https://www.ehu.eus/ccwintco/index.php/Hyperspectral_Remote_Sensing_Scenes
  terms: No licence is known. Use it for research, and do not redistribute it.
  credit: >-
    Paolo Gamba, University of Pavia. Collected by M. Graña, M. A. Veganzones and B. Ayerdi
    (UPV/EHU).
  shape: [1096, 715, 102]
  counts: {1: 65971, 2: 7598, 3: 3090, 4: 2685, 5: 6584, 6: 9248, 7: 7287, 8: 42826, 9: 2863}
  array_sha256:
    labels: ea4b720ee52cf004fb58eea8b26dcdc12aad5fbb5338fdc3ac42493b10d12de8
  sources:
    - gives: [cube]
      files:
        - name: Pavia.mat
          sha256: b60341da323fd271cd97dd6d7a69514d385ccd7fdfc5a60c4ff5994b047f152e
          urls:
            - https://www.ehu.eus/ccwintco/uploads/e/e3/Pavia.mat
            - https://huggingface.co/datasets/danaroth/pavia/resolve/main/Pavia.mat
    - gives: [labels]
      files:
        - name: Pavia_gt.mat
          sha256: 7eb54ab81b404dd3ae572e6d0ec211595029e5a847bec2cfb8f9e72d07066b69
          urls:
            - https://www.ehu.eus/ccwintco/uploads/5/53/Pavia_gt.mat
            - https://raw.githubusercontent.com/mhaut/HSI-datasets/6e351f13603d4ac76ef4e40811c072d5329ccb63/Classification/paviaC_gt.mat
