"""Hidden confounders seen through proxies. Run `python -m benchmarks.proxies`."""
