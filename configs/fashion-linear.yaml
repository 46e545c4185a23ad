# A linear classifier for Fashion-MNIST.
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
  - linear: {output_size: 10}
  - log_softmax
  - negative_log_likelihood: {num_classes: 10}

optimizer:
  sgd: {learning_rate: 0.01, momentum: 0.9}

training: {epochs: 10, batch_size: 64}
