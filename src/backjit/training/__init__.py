"""The training functions, and the loop over epochs that they share."""
