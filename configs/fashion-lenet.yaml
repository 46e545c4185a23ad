# LeNet for Fashion-MNIST: two convolutions, each pooled.
# The data comes from `apt-get install dataset-fashion-mnist`; elsewhere, point the paths at your copy.
data:
  arrays:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
split: {validation: 0.05}

layers:
  - convolution: {channels: 20, kernel: 5}
  - relu
  - max_pool: {kernel: 2}
  - convolution: {channels: 50, kernel: 5}
  - relu
  - max_pool: {kernel: 2}
  - flatten
  - dropout: {probability: 0.25}
  - linear: {output_size: 500}
  - relu
  - dropout: {probability: 0.25}
  - linear

loss: cross_entropy

optimizer:
  adam: {learning_rate: 2e-3}
  schedule: cosine

training: {epochs: 15, batch_size: 64}
