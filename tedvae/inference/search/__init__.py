"""The search that builds the default encoders, on a sample of the rows, before SVI trains them.

Gradient descent is slow to find thresholds and interactions, and cannot tell rotations of the
factors apart. `stages.search` lists what is settled here instead.
"""
