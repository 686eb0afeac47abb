title: The tables and figures of the LMamba paper
seeds: 10

# The paper's procedure, which the defaults improve on.
settings: {precise_batch_norm: false, scaling_pixels: all}

scenes:
  indian_pines: {split.fraction: 0.1}
  houston2013: {split.fraction: 0.05}
  longkou: {split.fraction: 0.005}

methods:
  cnn2d:
  cnn3d:
  vit:
  deepvit:
  hit:
  ssftt: {pca: 0}  # raw bands: the form whose size the paper's Table 5 gives
  gaht:
  dctn:
  mambahsi:
  3dss_mamba:
  lmamba:
  svm:
  location:

# The paper's common protocol, imposed on every patch method. It calls the learning rate "initial"
# and gives no schedule; this one is that of its baselines' code.
protocol:
  patch: 15
  epochs: 100
  batch: 100
  drop_last: false
  optimizer: adam
  lr: 0.001
  lr_decay: 0.7
  lr_decay_every: 10
  momentum: 0
  weight_decay: 0
  augment: dihedral
  select: last

outputs:
  - {name: per_class, kind: per_class}  # Tables 1 to 3
  - name: patch_size  # Table 4
    kind: ablation
    title: LMamba by patch size
    methods: [lmamba]
    metrics: [oa, kappa]
    variants: &patches
      7×7: {patch: 7}
      9×9: {patch: 9}
      11×11: {patch: 11}
      13×13: {patch: 13}
      15×15: {patch: 15}
      17×17: {patch: 17}
  - name: patch_size_vote  # the like-for-like scores for Table 4
    kind: ablation
    title: LMamba by patch size, with the window vote
    methods: [lmamba]
    scenes: [indian_pines]
    seeds: 1
    metrics: [oa]
    window_vote: true
    variants: *patches
  - {name: cost, kind: cost, scenes: [indian_pines]}  # Table 5
  - name: branches  # Table 6
    kind: ablation
    title: LMamba by the kernel sizes of MACB's branches
    methods: [lmamba]
    scenes: [indian_pines]
    variants:
      "1": {model.branches: [1]}
      1 + 3: {model.branches: [1, 3]}
      1 + 5: {model.branches: [1, 5]}
      1 + 7: {model.branches: [1, 7]}
      3 + 5: {model.branches: [3, 5]}
      3 + 7: {model.branches: [3, 7]}
      5 + 7: {model.branches: [5, 7]}
      1 + 3 + 5 + 7: {model.branches: [1, 3, 5, 7]}
  - name: scan_order  # Table 7
    kind: ablation
    title: LMamba by scan order
    methods: [lmamba]
    variants:
      Standard 1-D: {model.scan: raster}
      2-D cross: {model.scan: cross}
      Bidirectional: {model.scan: bidirectional}
      S2Mamba joint: {model.scan: joint}
      Locally guided: {model.scan: guided}
  - {name: reported, kind: reported, paper: lmamba, window_vote: true}
  - {name: reported_classes, kind: reported_classes, paper: lmamba, methods: [lmamba]}
  - {name: significance, kind: significance, against: lmamba}
  - {name: maps, kind: maps}  # Figures 4 to 6
  - {name: tsne, kind: tsne, scenes: [houston2013]}  # Figure 7
  - {name: ratio_curve, kind: ratio_curve, fractions: [0.005, 0.01, 0.02, 0.05, 0.1]}  # Figure 8
