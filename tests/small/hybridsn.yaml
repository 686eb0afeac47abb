patch: 9
