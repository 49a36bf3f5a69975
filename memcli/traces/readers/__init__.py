"""One reader a format. Each module has a `FORMAT`, named as the module is."""
