"""What the shared estimators need in order to fit exponential random graph models."""
