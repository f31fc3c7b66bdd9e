"""Tables, intervals and W&B: views that can be rebuilt from stored results."""
