"""Times every operator against the bytes that it must move."""
