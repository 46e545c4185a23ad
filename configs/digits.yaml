# Read handwritten digits from 8x8 images with a small convolutional network.
data:
  arrays:
    inputs: ../data/digits.npz:images
    targets: ../data/digits.npz:labels
split: {validation: 0.1, test: 0.2}

layers:
  - convolution: {channels: 16, kernel: 3, padding: same}
  - relu
  - convolution: {channels: 32, kernel: 3, padding: same}
  - relu
  - max_pool: {kernel: 2}
  - flatten
  - dropout: {probability: 0.25}
  - linear

loss: cross_entropy

optimizer:
  adam: {learning_rate: 3e-3}
  schedule: cosine

training: {epochs: 20, batch_size: 32}
