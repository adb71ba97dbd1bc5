"""Reading and editing users' manifest files."""
