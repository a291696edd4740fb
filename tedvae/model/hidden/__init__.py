"""Hidden confounders: dimensions of z_c that only their proxies show.

    h ~ p(h | the other covariates)
    proxies ~ p(proxy | h), independently
    t and y depend on h through curves

x leaves h in doubt, and what t says about it is the confounding. So h is not drawn from the guide
like the other dimensions, but summed out, over l weighted draws of q(h | x).
"""
