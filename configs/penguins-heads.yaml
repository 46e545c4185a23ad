# One network tells a penguin's species and sex, and estimates its weight. Some rows lack the sex.
data:
  table:
    path: ../data/penguins.csv
    target: [species, sex, body_mass_g]
    ignore: [year]
    missing: [NA]
split: {validation: 0.15, test: 0.15}

layers:
  - linear: {output_size: 64}
  - relu
  - dropout: {probability: 0.1}

heads:
  species: {loss: cross_entropy}
  sex: {loss: binary_cross_entropy}
  body_mass_g:
    layers: [{linear: {output_size: 16}}, relu, linear]
    loss: huber
    weight: 2

optimizer:
  adam: {learning_rate: 3e-3}

training: {epochs: 60, batch_size: 32}
