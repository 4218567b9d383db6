"""Methods that recover the latent treatment from the features."""
