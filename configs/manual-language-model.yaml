# A language model of some pages of this project's manual. After training:
#   trainer generate runs/manual-language-model/best.model --prompt "The model" --temperature 0.7
data:
  text: {path: ../data/manual.txt.gz, window: 64}
split: {validation: 0.05, test: 0.05}

layers:
  - embedding: 32
  - lstm: {hidden_size: 128, return_sequence: true}
  - layer_norm
  - dropout: 0.2
  - linear

optimizer:
  adamw: {learning_rate: 0.01, weight_decay: 0.2, spare_biases: true}
  schedule: {cosine: {warmup_epochs: 0.5}}
  clip_norm: 1

training: {epochs: 10, batch_size: 8}
