"""Train a neural network from one YAML file."""
