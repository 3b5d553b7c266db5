"""Language models: the .litertlm file, its steps on the device, and text in and out."""
