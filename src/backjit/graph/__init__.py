"""What is to be computed, as plain data that is the same for every device."""
