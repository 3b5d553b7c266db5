"""Makes an unedited LiteRT program run its models on the GPU. Importing this patches nothing."""
