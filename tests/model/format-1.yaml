# The run of format-1.checkpoint, with every kind of state that a checkpoint holds.
data:
  table: {path: format-1.csv, target: kind}
split: {validation: 0.25, test: 0}
layers:
  - linear: {output_size: 4, bias: false}
  - batch_norm
  - tanh
  - dropout: {probability: 0.1}
  - linear
optimizer:
  adam: {learning_rate: 0.03}
  schedule: reduce_on_plateau
training: {epochs: 4, batch_size: 8, average_epochs: 2, early_stopping: {patience: 5}}
