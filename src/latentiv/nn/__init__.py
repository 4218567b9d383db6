"""Networks, their one training loop and its optimisers. All but `settings` import torch."""
