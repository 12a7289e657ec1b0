"""Card descriptions, data formats and the table of the kernel API."""
