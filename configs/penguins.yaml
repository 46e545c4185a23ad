# Tell three species of penguin apart from a table of measurements.
data:
  table:
    path: ../data/penguins.csv
    target: species
    ignore: [year]
split: {validation: 0.15, test: 0.15}

layers:
  - linear: {output_size: 64}
  - relu
  - dropout: {probability: 0.1}
  - linear
  - log_softmax

loss:
  negative_log_likelihood: {num_classes: 3}

optimizer:
  adam: {learning_rate: 1e-3}

training: {epochs: 50, batch_size: 32}
