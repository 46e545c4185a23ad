"""What a network is trained to predict, and how that is scored."""
