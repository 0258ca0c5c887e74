"""From data as users hold it to arrays that kernels can trust."""
