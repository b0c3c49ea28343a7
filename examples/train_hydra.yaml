model:
  _target_: archspec.build
  spec: lenet5  # A bundled name, a path, or a whole spec written out here.
  params: {classes: 10}

optimizer:
  _target_: torch.optim.Adam
  lr: 0.003

epochs: 2
