"""The Pyro model and guide, and the networks inside them. They know tensors only.

Networks hold no weights of their own, unless those are points. They read them from `sites`, a
dict of the values of the global sample sites. Inside a network, features run along the second
axis from the end and rows along the last.
"""
