# A multilayer perceptron for Fashion-MNIST.
# The data comes from `apt-get install dataset-fashion-mnist`; elsewhere, point the paths at your copy.
data:
  arrays:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
split: {validation: 0.05}

layers:
  - flatten
  - linear: {output_size: 512}
  - relu
  - dropout: {probability: 0.2}
  - linear: {output_size: 256}
  - relu
  - linear

loss: cross_entropy

optimizer:
  adam: {learning_rate: 1e-3}
  schedule: cosine

training: {epochs: 20, batch_size: 128}
