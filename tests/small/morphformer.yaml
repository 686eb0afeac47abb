patch: 6
