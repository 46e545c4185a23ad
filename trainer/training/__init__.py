"""From a config to a trained model: the plan, the step, the loop, checkpoints and scores.

`run.py` and `validate.py` are the entries.
"""
