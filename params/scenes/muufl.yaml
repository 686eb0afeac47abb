# Campus 1, 1 m. The first and the last four of 72 bands are already removed.
title: MUUFL Gulfport
classes:
  1: Trees
  2: Mostly grass
  3: Mixed ground surface
  4: Dirt and sand
  5: Road
  6: Water
  7: Building shadow
  8: Buildings
  9: Sidewalk
  10: Yellow curb
  11: Cloth panels
display_bands: [27, 16, 8]

public:
  page: https://github.com/GatorSense/MUUFLGulfport
  terms: The provider's repository is under the MIT licence, and requires both citations.
  credit: >-
    Gader et al. (2013), University of Florida, report REP-2013-570. Du and Zare (2017), University
    of Florida, report 20170417.
  shape: [325, 220, 64]
  counts: {
    1: 23246, 2: 4270, 3: 6882, 4: 1826, 5: 6687, 6: 466, 7: 2233, 8: 6240, 9: 1385, 10: 183,
    11: 269,
  }
  sources:
    - gives: [cube, labels]
      files:
        - name: muufl_gulfport_campus_1_hsi_220_label.mat
          sha256: 69420a72866dff4a858ae503e6e2981af46f406a4ad8f4dd642efa43feb59edc
          urls:
            - https://raw.githubusercontent.com/GatorSense/MUUFLGulfport/695222a711b97bcd52fbda9f7746f9df8da60ef6/MUUFLGulfportSceneLabels/muufl_gulfport_campus_1_hsi_220_label.mat
    - gives: [cube, labels]
      files:
        - name: MUUFLGulfport-0.1.zip
          sha256: 2219e6259e3ad80521a8a7ff879916624efa61eb6df1bfd80538f6f2d4befa2c
          urls:
            - https://github.com/GatorSense/MUUFLGulfport/archive/refs/tags/v0.1.zip
