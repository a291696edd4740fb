"""From rows to a trained model: the search that starts the guide, then SVI."""
