# CASI-1500, 2012, 2.5 m. The scene of the 2013 IEEE GRSS Data Fusion Contest.
title: Houston 2013
classes:
  1: Healthy grass
  2: Stressed grass
  3: Synthetic grass
  4: Trees
  5: Soil
  6: Water
  7: Residential
  8: Commercial
  9: Road
  10: Highway
  11: Railway
  12: Parking Lot 1
  13: Parking Lot 2
  14: Tennis Court
  15: Running Track
display_bands: [60, 41, 24]
# As listed by songyz2019/rs-fusion-datasets; not checked against the provider's header.
wavelengths: [
  364.0, 368.8, 373.6, 378.4, 383.2, 387.9, 392.7, 397.5, 402.3, 407.0, 411.8, 416.6, 421.4, 426.1,
  430.9, 435.7, 440.5, 445.2, 450.0, 454.8, 459.6, 464.3, 469.1, 473.9, 478.6, 483.4, 488.2, 492.9,
  497.7, 502.5, 507.3, 512.0, 516.8, 521.6, 526.3, 531.1, 535.9, 540.6, 545.4, 550.2, 554.9, 559.7,
  564.5, 569.2, 574.0, 578.8, 583.5, 588.3, 593.1, 597.8, 602.6, 607.4, 612.1, 616.9, 621.6, 626.4,
  631.2, 635.9, 640.7, 645.5, 650.2, 655.0, 659.8, 664.5, 669.3, 674.1, 678.8, 683.6, 688.3, 693.1,
  697.9, 702.6, 707.4, 712.2, 716.9, 721.7, 726.5, 731.2, 736.0, 740.7, 745.5, 750.3, 755.0, 759.8,
  764.6, 769.3, 774.1, 778.9, 783.6, 788.4, 793.2, 797.9, 802.7, 807.5, 812.2, 817.0, 821.8, 826.5,
  831.3, 836.1, 840.8, 845.6, 850.4, 855.1, 859.9, 864.7, 869.4, 874.2, 879.0, 883.7, 888.5, 893.3,
  898.0, 902.8, 907.6, 912.3, 917.1, 921.9, 926.7, 931.4, 936.2, 941.0, 945.8, 950.5, 955.3, 960.1,
  964.8, 969.6, 974.4, 979.2, 983.9, 988.7, 993.5, 998.3, 1003.1, 1007.8, 1012.6, 1017.4, 1022.2,
  1026.9, 1031.7, 1036.5, 1041.3, 1046.1,
]

public:
  page: https://machinelearning.ee.uh.edu/?page_id=459
  terms: >-
    No open licence is known. Read copyright.txt in the provider's archive, and do not redistribute
    it.
  credit: >-
    NCALM, the University of Houston and the IEEE GRSS Data Fusion Technical Committee. Debes et al.
    (2014), IEEE JSTARS 7(6), 2405-2418, doi:10.1109/JSTARS.2014.2305441.
  shape: [349, 1905, 144]
  counts: {
    1: 1251, 2: 1254, 3: 697, 4: 1244, 5: 1242, 6: 325, 7: 1268, 8: 1244, 9: 1252, 10: 1227,
    11: 1235, 12: 1233, 13: 469, 14: 428, 15: 660,
  }
  train_counts: {
    1: 198, 2: 190, 3: 192, 4: 188, 5: 186, 6: 182, 7: 196, 8: 191, 9: 193, 10: 191, 11: 181,
    12: 192, 13: 184, 14: 181, 15: 187,
  }
  array_sha256:
    train: ec7a5e828664106c47dc59186008318009baccbe18a2838dbf0452808fc679d1
    test: 75b7423b42782542701f82473190ca80a3107cba930f33765cd454b32bde164b
  other_cube_sha256:
    - 1440f38594e8e82cc1944c084fc138ef55a70af54122828e999c4fb438574c14  # CASI.tif
    - 554663a0f33bbfba28d6921317b7b9c7698747587144a9778848ced5d7419eab  # Houston.mat
    - a3642fdc17620988d675949b61cb49949dac76df27f2c73aa68acfce6a9c80d3  # Houston.mat
    - 5edc928980dc6d45ab3ad500cc6628dedd60571b8a7d0e3b47510ad243008c0a  # Houstondata.mat
  sources:
    - gives: [cube]
      files:
        - name: HSI.mat
          sha256: 6a0edba3c224df411623ed5774fc34e91929ab341709859b2f56cc38dbb3c6fd
          urls:
            - https://media.githubusercontent.com/media/3zhengjia/S3F2Net/76dabd6678ff296f13a19a7a10056d4d4c715e80/Houston2013/HSI.mat
    - gives: [train, test]
      files:
        - name: houston_gt.mat
          sha256: ebe2438dcc6526bcbb63b5b98009f88de2b8c4a40b5d4c2b2bcd91808aa4e76f
          urls:
            - https://raw.githubusercontent.com/mhaut/HSI-datasets/29efb503bd/Classification/houston_gt.mat
    - gives: [cube, train]
      files:
        - name: 2013_DFTC.zip
          sha256: f4d619d5cbcb09d0301038f1b8fe83def6c2d484334b7b8127740a00ecf7e245
          urls:
            - https://machinelearning.ee.uh.edu/2egf4tg8hial13gt/2013_DFTC.zip
    # Recognized if it is placed by hand. Its host reserves the download for its own project.
    - gives: [cube, train, test]
      files:
        - name: houston2013-mmr.zip
          sha256: 7a2d719d12f49f1984e6f28821254cd6b217ba85599780a093ed3388ae1fd762
