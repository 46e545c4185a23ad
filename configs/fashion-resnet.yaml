# A small ResNet for Fashion-MNIST: three stages of residual blocks.
# The data comes from `apt-get install dataset-fashion-mnist`; elsewhere, point the paths at your copy.
data:
  arrays:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    targets: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_targets: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
split: {validation: 0.05}

layers:
  - convolution: {channels: 16, kernel: 3, padding: same, bias: false}
  - residual:
      layers:
        - batch_norm
        - relu
        - convolution: {channels: 16, kernel: 3, padding: same, bias: false}
        - batch_norm
        - relu
        - convolution: {channels: 16, kernel: 3, padding: same, bias: false}
  - convolution: {channels: 32, kernel: 3, stride: 2, padding: 1, bias: false}
  - residual:
      layers:
        - batch_norm
        - relu
        - convolution: {channels: 32, kernel: 3, padding: same, bias: false}
        - batch_norm
        - relu
        - convolution: {channels: 32, kernel: 3, padding: same, bias: false}
  - convolution: {channels: 64, kernel: 3, stride: 2, padding: 1, bias: false}
  - residual:
      layers:
        - batch_norm
        - relu
        - convolution: {channels: 64, kernel: 3, padding: same, bias: false}
        - batch_norm
        - relu
        - convolution: {channels: 64, kernel: 3, padding: same, bias: false}
  - batch_norm
  - relu
  - global_pool
  - linear

loss: cross_entropy

optimizer:
  sgd: {learning_rate: 0.1, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
  schedule: cosine

training: {epochs: 10, batch_size: 128}
