"""The objects of one frame in the image and in 3D, and the support under them."""
