"""From a config to a trained model: the plan, the step, the loop, checkpoints and scores.

`trainer.training.run` is the entry.
"""
