"""Fast equals of the torch definitions one folder up: numba on a CPU, Triton and graphs on CUDA.

The CPU kernels work on flat planes, so that loops are long whatever an image's width. `stride` is
the distance from one row to the next, `at` is a place in a flat array, and `d_x` is the gradient of
the loss with respect to x.
"""
