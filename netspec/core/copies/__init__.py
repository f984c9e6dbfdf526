"""Finding the models that an object holds, and making its copy exact."""
