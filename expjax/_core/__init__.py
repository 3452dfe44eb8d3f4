"""What two or more parts of the package use."""
