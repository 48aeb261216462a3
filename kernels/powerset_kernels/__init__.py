"""Kernels for set functions. They check nothing and know nothing of autograd.

`cpu` and `gpu` export the same kernels. Unless one says otherwise, it writes into a contiguous
tensor from its caller.
"""
