"""Users' own layers and losses.

A function is called with stand-ins that record each operation. Only that record, its trace, ever builds a
graph, whether in training or from a model file. So the two cannot differ, and a model needs no code.
"""
