# The run of copies.checkpoint. Each row stands three times, and the rarer class sorts first.
data:
  table: {path: copies.csv, target: y}
split: {validation: 0.25, test: 0}
layers: [linear]
optimizer:
  adam: {learning_rate: 0.1}
training: {epochs: 4, batch_size: 8, early_stopping: {metric: f1}}
