"""A VAE that predicts an env's next observation and reward."""
