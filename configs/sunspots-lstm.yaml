# Forecast next year's sunspot activity from the last twelve years with a recurrent network.
data:
  series:
    path: ../data/sunspots.csv
    time: YEAR
    target: SUNACTIVITY
    window: 12
split: {validation: 0.15, test: 0.15}

layers:
  - lstm: {hidden_size: 32}
  - linear

loss: mean_squared_error

optimizer:
  adam: {learning_rate: 5e-3}
  clip_norm: 1

training:
  epochs: 200
  batch_size: 16
  early_stopping: {patience: 25}
