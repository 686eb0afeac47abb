title: A first look on Indian Pines
note: >-
  Reduced protocol: few epochs, small patches and a narrow mHC-HSI, to finish in minutes on two
  CPU cores. These scores are not comparable with the papers'.
seeds: 2

scenes:
  indian_pines: {split.fraction: 0.1}

# Smaller batches and higher learning rates make up for some of the epochs; chosen on validation pixels.
protocol:
  {patch: 9, epochs: 10, batch: 32, lr: 0.002, lr_decay: 0.7, lr_decay_every: 2, scaling: standard}
methods:
  cnn2d:
  cnn3d: {patch: 5}
  ssftt:
  mambahsi: {epochs: 30, lr: 0.003, select: last}
  lmamba:
  mhc_hsi: {epochs: 25, lr: 0.01, select: last, model.width: 20, model.depth: 1}
  svm:
  location:

outputs:
  - {name: per_class, kind: per_class}
  - {name: cost, kind: cost}
  - name: patch_size
    kind: ablation
    title: LMamba by patch size
    methods: [lmamba]
    variants:
      5×5: {patch: 5}
      9×9: {patch: 9}
  - {name: reported, kind: reported, paper: lmamba, window_vote: true}
  - {name: reported_classes, kind: reported_classes, paper: lmamba, methods: [lmamba]}
  - {name: significance, kind: significance, against: lmamba}
  - {name: ranks, kind: ranks}
  - {name: tuning, kind: tuning, methods: [svm], search: {model.c: [10, 100]}}
  - {name: leakage, kind: leakage, methods: &split_methods [ssftt, lmamba, svm, location]}
  - {name: split_counts, kind: split_counts, methods: [location]}
  - {name: maps, kind: maps}
  - {name: tsne, kind: tsne, methods: [cnn2d, ssftt, lmamba]}
  - {name: ratio_curve, kind: ratio_curve, fractions: [0.01, 0.03, 0.1]}
  - {name: confusion_matrix, kind: confusion_matrix, methods: [ssftt, lmamba]}
  - {name: training_curves, kind: training_curves}
  - {name: sensitivity, kind: sensitivity, methods: [lmamba], grid: {patch: [5, 9]}}
  - {name: accuracy_cost, kind: accuracy_cost}
  - {name: residual_maps, kind: residual_maps, methods: [mhc_hsi]}
  - {name: splits, kind: splits, methods: [location]}
  - {name: distance, kind: distance, methods: *split_methods}
