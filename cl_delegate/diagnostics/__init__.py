"""Tools that show what a model does on a device."""
