patch: 5
