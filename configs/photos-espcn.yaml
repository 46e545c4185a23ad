# Double the size of grey photos with ESPCN, as narrow as ShaderNN runs it on phones: 16, 16 and 4 channels.
# The baseline beside each score is bicubic enlargement.
data:
  images:
    path: ../data/photos/train/lr
    targets: ../data/photos/train/hr
    test_path: ../data/photos/test/lr
    test_targets: ../data/photos/test/hr
    size: 24
    augment: {flip: true}
split: {validation: 0}

layers:
  - convolution: {channels: 16, kernel: 5, padding: same}
  - relu
  - convolution: {channels: 16, kernel: 3, padding: same}
  - relu
  - convolution: {channels: 4, kernel: 3, padding: same}
  - pixel_shuffle: {factor: 2}

loss: mean_squared_error

optimizer:
  adam: {learning_rate: 5e-3}
  schedule: cosine

training: {epochs: 200, batch_size: 4}
