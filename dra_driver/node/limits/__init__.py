"""The plugin's part in enforcing the limits of running shares."""
