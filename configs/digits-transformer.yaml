# A small transformer that reads each 8x8 digit as a sequence of eight rows.
data:
  arrays:
    inputs: ../data/digits.npz:images
    targets: ../data/digits.npz:labels
split: {validation: 0.1, test: 0.2}

layers:
  - reshape: {shape: [8, 8]}
  - linear: {output_size: 32}
  - positional_embedding
  - sequential:
      repeat: 2
      layers:
        - residual:
            layers:
              - layer_norm
              - attention: {heads: 4}
        - residual:
            layers:
              - layer_norm
              - linear: {output_size: 64}
              - gelu
              - linear: {output_size: 32}
  - layer_norm
  - global_pool
  - linear

loss:
  cross_entropy: {label_smoothing: 0.1}

optimizer:
  adamw: {learning_rate: 5e-3}
  schedule: {cosine: {warmup_epochs: 2}}
  clip_norm: 1

training: {epochs: 30, batch_size: 32}
