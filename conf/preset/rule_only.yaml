general:
  rules: {name: mined}
