"""What a fit says about effects: by row, on average, and as decisions."""
