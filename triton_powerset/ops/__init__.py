"""The primitives as `torch.library` ops, closed under differentiation. They trust their shapes."""
