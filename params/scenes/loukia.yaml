# One of the two labelled scenes of the HyRANK satellite data set.
title: HyRANK Loukia
classes:
  1: Dense urban fabric
  2: Mineral extraction sites
  3: Non-irrigated arable land
  4: Fruit trees
  5: Olive groves
  6: Broad-leaved forest
  7: Coniferous forest
  8: Mixed forest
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
  shape: [249, 945, 176]
  counts: {
    1: 288, 2: 67, 3: 542, 4: 79, 5: 1401, 6: 223, 7: 500, 8: 1072, 9: 3793, 10: 2803, 11: 404,
    12: 487, 13: 1393, 14: 451,
  }
  sources:
    - gives: [cube, labels]
      files:
        - name: HyRANK_satellite.zip
          md5: a940e79ffa65a6b28174b0d2b3ce8836
          urls:
            - https://zenodo.org/record/1222202/files/HyRANK_satellite.zip
