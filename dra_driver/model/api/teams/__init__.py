"""What an administrator sets for teams, and what the controller decides about their pods."""
