# Tell discs from squares at each pixel with a small U-Net. It trains on tiles, and predicts at any size.
data:
  images:
    path: ../data/shapes/images
    targets: ../data/shapes/masks
    size: 32
    fit: tile
    augment: {flip: true, shift: 4}
split: {validation: 0.1, test: 0.2}

layers:
  - convolution: {channels: 8, padding: same}
  - relu: {name: fine}
  - max_pool: {kernel: 2}
  - convolution: {channels: 16, padding: same, bias: false}
  - batch_norm
  - relu: {name: middle}
  - max_pool: {kernel: 2}
  - sequential:
      repeat: 2
      layers:
        - convolution: {channels: 32, padding: same, bias: false}
        - batch_norm
        - relu
  - upsample: {name: up_to_middle}
  - concat: {inputs: [up_to_middle, middle]}
  - convolution: {channels: 16, padding: same}
  - relu
  - upsample: {name: up_to_fine}
  - concat: {inputs: [up_to_fine, fine]}
  - convolution: {channels: 8, padding: same}
  - relu
  - convolution: {kernel: 1}

loss: cross_entropy

optimizer:
  adam: {learning_rate: 1e-2}
  schedule: cosine

training: {epochs: 60, batch_size: 8}
