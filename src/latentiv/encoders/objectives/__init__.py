"""The losses of the papers' encoders. These modules import torch."""
