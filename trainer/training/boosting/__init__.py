"""Gradient boosting: the step that grows the trees of a `trees` layer, one at a time."""
