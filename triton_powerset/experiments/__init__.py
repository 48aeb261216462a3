"""The paper's experiments, as `triton-powerset train` runs them."""
