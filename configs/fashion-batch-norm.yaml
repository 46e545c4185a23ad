# A convolutional network with batch normalization for Fashion-MNIST.
# The data comes from `apt-get install dataset-fashion-mnist`; elsewhere, point the paths at your copy.
data:
  arrays:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
split: {validation: 0.05}

layers:
  - sequential:
      repeat: 2
      layers:
        - convolution: {channels: 32, kernel: 3, padding: same, bias: false}
        - batch_norm
        - relu
  - max_pool: {kernel: 2}
  - sequential:
      repeat: 2
      layers:
        - convolution: {channels: 64, kernel: 3, padding: same, bias: false}
        - batch_norm
        - relu
  - max_pool: {kernel: 2}
  - flatten
  - dropout: {probability: 0.3}
  - linear: {output_size: 256, bias: false}
  - batch_norm
  - relu
  - dropout: {probability: 0.3}
  - linear

loss:
  cross_entropy: {label_smoothing: 0.05}

optimizer:
  adamw: {learning_rate: 2e-3, weight_decay: 0.05}
  schedule: cosine

training: {epochs: 10, batch_size: 128}
