"""What a Bayesian network says about the holes in a table."""
