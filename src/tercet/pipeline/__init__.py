"""The stages of training and evaluation."""
