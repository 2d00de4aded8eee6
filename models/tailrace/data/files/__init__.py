"""File formats, and every guess about what a file means. Only `data.reader` calls them."""
