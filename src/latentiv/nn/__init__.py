"""Networks, their one training loop and an optimiser. All but `settings` import torch."""
