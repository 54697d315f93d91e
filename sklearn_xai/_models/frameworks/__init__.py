"""What differs between PyTorch and TensorFlow, behind the interface in `base`."""
