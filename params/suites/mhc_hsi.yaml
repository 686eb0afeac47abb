title: The tables and figures of the mHC-HSI paper
seeds: 10

# The paper's procedure, which the defaults improve on.
settings: {precise_batch_norm: false, scaling_pixels: all}

scenes:
  indian_pines: {split.fraction: 0.1}

# The paper gives no hyper-parameters, so each method keeps its authors'.
# The published runs of SSRN, MTGAN and SSTN test the latest of equally good epochs.
methods:
  ssrn: {select: best}
  ss_convnext:
  mtgan: {select: best}
  ssftt:
  sstn: {select: best}
  gsc_vit:
  mambahsi:
  3dss_mamba:
  mhc_hsi:
  svm:
  location:

outputs:
  - {name: per_class, kind: per_class}  # Table I
  - name: streams  # Table II
    kind: ablation
    title: mHC-HSI with copied and with spectral streams
    methods: [mhc_hsi]
    variants:
      2 copies: {model.copies: 2}
      4 copies: {model.copies: 4}
      Spectral streams: {model.copies: 0}
  - {name: reported, kind: reported, paper: mhc_hsi}
  - {name: reported_classes, kind: reported_classes, paper: mhc_hsi, methods: [mhc_hsi]}
  - {name: significance, kind: significance, against: mhc_hsi}
  - {name: maps, kind: maps}  # Figure 3
  - {name: residual_maps, kind: residual_maps, methods: [mhc_hsi]}  # Figure 4
