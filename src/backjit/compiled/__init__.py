"""`Model.kernel`: a model as a value that the user's own `@njit` functions can call."""
