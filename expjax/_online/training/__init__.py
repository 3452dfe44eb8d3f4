"""Rules at work inside a training loop."""
