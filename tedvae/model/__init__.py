"""The networks inside the model and the guide.

Variational networks hold no weights of their own. They read them from `w`, the draw of the sample
site "weights", of shape (..., members, 1, weights). Inside a network, features run along the
second axis from the end and rows along the last.
"""
