"""The sufficient statistics of least squares, and the iterative solvers that use them."""
