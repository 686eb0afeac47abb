title: The tables and figures of both papers, with leakage measured beside them
include: [lmamba, mhc_hsi, leakage]
