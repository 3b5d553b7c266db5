"""Gets a model's plans from memory, from disk or from the compiler."""
