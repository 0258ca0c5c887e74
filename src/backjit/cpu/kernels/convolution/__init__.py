"""A convolution's three products: forward, backward, and the filters' gradient.

`patches` takes them as a dense layer would, and `skipping` does so without the zeros that max pooling leaves.
`winograd` needs a quarter of the multiplies for filters of 3 × 3. All work on copies of images in scratch, which the
ops of `lines` make and take back. So no product knows of edges, activations or pooling.
"""
