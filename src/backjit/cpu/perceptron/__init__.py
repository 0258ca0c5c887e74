"""A perceptron on the CPU."""
