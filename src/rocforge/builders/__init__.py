"""Running conda-build or boa, and finishing the archives that they make."""
