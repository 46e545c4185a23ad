"""Runs with folds or members: planning the recipes, training a network for each fold, and blending them."""
