repo:
  namespace: meshckpt
  api: v2.0
