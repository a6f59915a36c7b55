"""The statistics behind `fit`: tensors in, tensors out."""
