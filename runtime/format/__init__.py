"""The `.ttc` file, in its present version and in those that releases wrote."""
