"""Convolutions and fully connected layers, alone and fused with their neighbours."""
