"""What the controller watches or scrapes, for all of its parts."""
