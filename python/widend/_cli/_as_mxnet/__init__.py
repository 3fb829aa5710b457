"""`widend run` puts this folder first on the path."""
