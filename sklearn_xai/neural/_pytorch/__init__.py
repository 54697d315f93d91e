"""Which of DeepLIFT's rules stands for each of PyTorch's operations."""
