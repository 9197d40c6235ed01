model:
  _target_: moons.Classifier
  lr: 0.001
trainer:
  _target_: lightning.Trainer
  max_epochs: 5
  log_every_n_steps: 5
  enable_progress_bar: false
  logger:
    _target_: lightning.pytorch.loggers.CSVLogger
    save_dir: ${hydra:runtime.output_dir}
  callbacks:
    - _target_: lightning.pytorch.callbacks.ModelCheckpoint
      monitor: val/acc
      mode: max
      filename: best
      save_last: true
