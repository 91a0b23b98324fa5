"""Image classifiers, and the images that they are fed."""
