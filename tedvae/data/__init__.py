"""Tables to tensors and back. Nothing else knows the user's units or labels."""
