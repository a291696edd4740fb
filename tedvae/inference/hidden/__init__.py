"""The start for hidden factors: how proxies measure them, and how they move t and y.

`picture` finds a linear one, and refuses what it cannot identify. `measuring` goes on to the
model's own likelihood of the proxies and the treatment, and `outcome` joins that to the outcome's
regression. `stages` runs them.
"""
