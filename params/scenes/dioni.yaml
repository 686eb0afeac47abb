# One of the two labelled scenes of the HyRANK satellite data set.
title: HyRANK Dioni
classes:
  1: Dense urban fabric
  2: Mineral extraction sites
  3: Non-irrigated arable land
  4: Fruit trees
  5: Olive groves
  7: Coniferous forest
  9: Dense sclerophyllous vegetation
  10: Sparse sclerophyllous vegetation
  11: Sparsely vegetated areas
  12: Rocks and sand
  13: Water
  14: Coastal water
display_bands: [24, 12, 8]

public:
  page: https://doi.org/10.5281/zenodo.1222202
  terms: CC BY 4.0, according to one secondary source.
  credit: Karantzalos, Karakizi, Kandylakis and Antoniou (2018), doi:10.5281/zenodo.1222202.
  shape: [250, 1376, 176]
  counts: {
    1: 1262, 2: 204, 3: 614, 4: 150, 5: 1768, 7: 361, 9: 5035, 10: 6374, 11: 1754, 12: 492,
    13: 1612, 14: 398,
  }
  sources:
    - gives: [cube, labels]
      files:
        - name: HyRANK_satellite.zip
          md5: a940e79ffa65a6b28174b0d2b3ce8836
          urls:
            - https://zenodo.org/record/1222202/files/HyRANK_satellite.zip
