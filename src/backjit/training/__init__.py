"""The training functions. They check their own arguments, and leave the rest to `learning.assembly`."""
